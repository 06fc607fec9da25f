#include "engine/engine.h"

#include <algorithm>
#include <new>
#include <random>
#include <utility>

#include "core/errors.h"
#include "core/thread_pool.h"
#include "darknet/weights.h"
#include "passes/fold.h"
#include "runtime/devices.h"
#include "runtime/nms.h"

namespace duskdet {

FoldedModel fold_for_inference(const darknet::Model& model, ParameterValues values) {
  const auto fits = [](const Parameter& parameter, const std::vector<float>& array) {
    return parameter.count == std::ssize(array);
  };
  if (!std::ranges::equal(model.graph.parameters, values, fits))
    throw WeightsError(text("the weights are for another network than ", model.net().file, "."));
  FoldedModel folded{model.graph, std::move(values), model.heads};
  std::vector<ValueId> layer_outputs;
  for (const darknet::Layer& layer : model.layers) layer_outputs.push_back(layer.output);
  fold_parameters(folded.graph, folded.values, layer_outputs, model.input);
  return folded;
}

FoldedModel load_for_inference(const darknet::Model& model, const std::filesystem::path& weights) {
  return fold_for_inference(model, darknet::read_weights(model, weights).values);
}

void apply_calibration(FoldedModel& folded, const darknet::Model& model,
                       std::span<const LayerCalibration> calibration) {
  folded.quantized = quantize_convolutions(folded.graph, folded.values, model.input, calibration);
}

std::vector<ValueId> values_of_layers(const darknet::Model& model, std::span<const int> layers) {
  std::vector<ValueId> values;
  for (const int layer : layers) {
    if (layer < 0 || layer >= std::ssize(model.layers)) {
      throw ArgumentError(text("there is no layer ", layer, ": ", model.net().file, " has layers 0 to ",
                               model.layers.size() - 1, "."));
    }
    values.push_back(model.layers[layer].output);
  }
  return values;
}

Engine::Engine(std::shared_ptr<const darknet::Model> model, FoldedModel folded, const BackendOptions& options,
               OnOverflow on_overflow)
    : Engine(std::move(model),
             (options.gpu < 0 ? make_cpu_backend : make_gpu_backend)(std::move(folded), options), options,
             on_overflow) {}

Engine::Engine(std::shared_ptr<const darknet::Model> model, std::unique_ptr<Backend> backend,
               const BackendOptions& options, OnOverflow on_overflow)
    : model_(std::move(model)),
      default_outputs_(values_of_layers(*model_, model_->default_outputs())),
      gpu_(options.gpu),
      on_overflow_(on_overflow),
      batch_policy_(options.gpu >= 0, options.threads > 0 ? options.threads : default_thread_count()),
      precision_(options.precision),
      backend_(std::move(backend)) {}

std::string Engine::description() {
  const std::lock_guard lock(mutex_);
  return backend_->description();
}

std::optional<std::string> Engine::take_overflow() {
  return overflow_untold_.exchange(false) ? std::optional(overflow_) : std::nullopt;
}

std::size_t Engine::cached_programs() {
  const std::lock_guard lock(mutex_);
  return programs_.size();
}

std::vector<Shape> Engine::checked_shapes(Shape input) const {
  if (input.c != model_->input.c || std::min({input.n, input.h, input.w}) < 1) {
    throw ArgumentError(text("the input has shape (", input.n, ", ", input.c, ", ", input.h, ", ", input.w,
                             "), but ", model_->net().file, " takes (batch, ", model_->input.c,
                             ", height, width), none of them 0."));
  }
  if (input.n > limits::kBatch) {
    throw LimitError(text("a batch of ", input.n, " is above the limit of ", limits::kBatch, ". Split it."));
  }
  return model_->shapes(input);
}

template <class Work>
auto Engine::with_program(Shape input, std::span<const ValueId> outputs, const Work& work) {
  const auto compile = [&] {
    checked_shapes(input);
    return backend_->compile(input, outputs);
  };
  const std::lock_guard lock(mutex_);
  try {
    return work(programs_.find(input, outputs, compile));
  } catch (const NumericError& overflow) {
    if (on_overflow_ == OnOverflow::kThrow || precision_ == Precision::kFp32) throw;
    programs_.clear();
    backend_->switch_to_fp32();
    precision_ = Precision::kFp32;
    overflow_ = overflow.what();
    overflow_untold_ = true;
  }
  return work(programs_.find(input, outputs, compile));
}

std::vector<Shape> Engine::output_shapes(Shape input, std::span<const int> layers) const {
  const std::vector<Shape> shapes = checked_shapes(input);
  std::vector<Shape> outputs;
  for (const ValueId value : values_of_layers(*model_, layers)) outputs.push_back(shapes[value]);
  return outputs;
}

void Engine::forward(Shape input, std::span<const float> values, std::span<const int> layers,
                     std::span<const std::span<float>> outputs) {
  with_program(input, values_of_layers(*model_, layers),
               [&](Program& program) { program.forward(values, outputs); });
}

std::vector<Detections> Engine::detect(Shape input, const NetworkInput& source,
                                       const DecodeOptions& options) {
  if (model_->heads.empty()) {
    throw CfgError(text(model_->net().file,
                        " has no [yolo], [Gaussian_yolo], [region] or [detection] layer, so it "
                        "gives no boxes. Network.forward gives its tensors."));
  }
  std::vector<Detections> found = with_program(
      input, default_outputs_, [&](Program& program) { return program.detect(source, options); });
  for (Detections& detections : found) {
    sort_by_rank(detections);
    // Early in training a size can overflow, and infinity has no place in JSON or in an overlap.
    constexpr float kMaxSide = 1e12f;
    for (Detection& one : detections) {
      one.box.w = std::min(one.box.w, kMaxSide);
      one.box.h = std::min(one.box.h, kMaxSide);
    }
  }
  return found;
}

std::vector<Detections> Engine::detect_images(const ImageBatch& images, Size input,
                                              const DecodeOptions& options) {
  const int channels = model_->input.c;
  const std::vector<std::uint8_t> blank_pixel(channels);
  std::vector<Detections> found;
  while (found.size() < images.images.size()) {
    const std::span<const Image> waiting = images.images.subspan(found.size());
    const int size = batch_policy_.next_size(waiting.size(), batch_size(input));
    const int count = static_cast<int>(std::min<std::size_t>(waiting.size(), size));
    std::vector<Image> batch(waiting.begin(), waiting.begin() + count);
    batch.resize(size, {blank_pixel.data(), {1, 1}, channels});
    try {
      std::vector<Detections> of_batch =
          detect({size, channels, input.height, input.width},
                 ImageBatch{batch, images.letterbox, images.bgr && channels >= 3}, options);
      std::move(of_batch.begin(), of_batch.begin() + count, std::back_inserter(found));
    } catch (const LimitError&) {
      if (size == 1) throw;
      max_batch_ = size / 2;
    } catch (const std::bad_alloc&) {
      if (size == 1) throw;
      max_batch_ = size / 2;
    }
  }
  return found;
}

Profile Engine::profile(Shape input, int repeats) {
  return with_program(input, default_outputs_, [&](Program& program) {
    // Zeros would flatter a GPU, which draws less power on them and so runs at a higher clock.
    std::vector<float> noise(input.values());
    std::ranges::generate(
        noise, [random = std::minstd_rand()]() mutable { return std::generate_canonical<float, 8>(random); });
    program.forward(noise, {});
    return program.profile(std::max(repeats, 1));
  });
}

}  // namespace duskdet
