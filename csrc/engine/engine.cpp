#include "engine/engine.h"

#include <algorithm>
#include <random>
#include <utility>

#include "core/errors.h"
#include "core/limits.h"
#include "darknet/weights.h"
#include "passes/fold.h"
#include "runtime/devices.h"

namespace duskdet {

FoldedModel load_for_inference(const darknet::Model& model, const std::filesystem::path& weights) {
  FoldedModel folded{model.graph, darknet::read_weights(model, weights).values, model.heads};
  std::vector<ValueId> layer_outputs;
  for (const darknet::Layer& layer : model.layers) layer_outputs.push_back(layer.output);
  fold_parameters(folded.graph, folded.values, layer_outputs, model.input);
  return folded;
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

Engine::Engine(std::shared_ptr<const darknet::Model> model, FoldedModel folded, const BackendOptions& options)
    : model_(std::move(model)),
      default_outputs_(values_of_layers(*model_, model_->default_outputs())),
      gpu_(options.gpu),
      backend_((options.gpu < 0 ? make_cpu_backend : make_gpu_backend)(std::move(folded), options)) {}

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

Program& Engine::program(Shape input, std::span<const ValueId> outputs) {
  return programs_.find(input, outputs, [&] {
    checked_shapes(input);
    return backend_->compile(input, outputs);
  });
}

std::vector<Shape> Engine::output_shapes(Shape input, std::span<const int> layers) const {
  const std::vector<Shape> shapes = checked_shapes(input);
  std::vector<Shape> outputs;
  for (const ValueId value : values_of_layers(*model_, layers)) outputs.push_back(shapes[value]);
  return outputs;
}

void Engine::forward(Shape input, std::span<const float> values, std::span<const int> layers,
                     std::span<const std::span<float>> outputs) {
  const std::lock_guard lock(mutex_);
  program(input, values_of_layers(*model_, layers)).forward(values, outputs);
}

std::vector<Detections> Engine::detect(Shape input, const NetworkInput& source,
                                       const DecodeOptions& options) {
  if (model_->heads.empty()) {
    throw CfgError(text(model_->net().file,
                        " has no [yolo], [Gaussian_yolo], [region] or [detection] layer, so it "
                        "gives no boxes. Network.forward gives its tensors."));
  }
  std::unique_lock lock(mutex_);
  std::vector<Detections> found = program(input, default_outputs_).detect(source, options);
  lock.unlock();
  for (Detections& detections : found) {
    std::ranges::sort(detections, ranks_before);
    // Early in training a size can overflow, and infinity has no place in JSON or in an overlap.
    constexpr float kMaxSide = 1e12f;
    for (Detection& one : detections) {
      one.box.w = std::min(one.box.w, kMaxSide);
      one.box.h = std::min(one.box.h, kMaxSide);
    }
  }
  return found;
}

Profile Engine::profile(Shape input, int repeats) {
  const std::lock_guard lock(mutex_);
  Program& compiled = program(input, default_outputs_);
  // Zeros would flatter a GPU, which draws less power on them and so runs at a higher clock.
  std::vector<float> noise(input.values());
  std::ranges::generate(
      noise, [random = std::minstd_rand()]() mutable { return std::generate_canonical<float, 8>(random); });
  compiled.forward(noise, {});
  return compiled.profile(std::max(repeats, 1));
}

}  // namespace duskdet
