// The weights that leave a Trainer, for a file or for detection.
#include <algorithm>
#include <cmath>
#include <mutex>

#include "core/errors.h"
#include "training/config/schedule.h"
#include "training/trainer.h"

namespace duskdet {
namespace {

void require_finite(const darknet::Model& model, const ParameterValues& values) {
  for (std::size_t id = 0; id < values.size(); ++id) {
    if (std::ranges::all_of(values[id], [](float value) { return std::isfinite(value); })) continue;
    throw NumericError(text("training has diverged: layer ", model.graph.parameters[id].layer,
                            " holds NaN or infinity, so these weights are not written. Lower "
                            "`learning_rate`, or lengthen `burn_in`."));
  }
}

}  // namespace

darknet::Weights Trainer::read_weights(bool average) {
  const training::Parameters& parameters = session_.parameters();
  darknet::Weights weights{parameters.read(parameters.buffers().values), seen_,
                           static_cast<int>(model_->layers.size())};
  if (!average) return weights;
  ParameterValues averages = parameters.read(parameters.buffers().average);
  for (ParameterId id = 0; id < std::ssize(averages); ++id) {
    if (parameters.rule(id).averaged) weights.values[id] = std::move(averages[id]);
  }
  return weights;
}

// The samples are those of the last iteration and its would-be neighbours. They are the same on every rank,
// so the ranks need not talk.
void Trainer::queue_statistics(int mini_batches, const ImageSource& load) {
  const std::int64_t iteration = std::max<std::int64_t>(iteration_ - 1, 0);
  const Shape shape = usual_mini_batch_shape();
  for (int number = 0; number < mini_batches; ++number) {
    const int first = number * shape.n;
    const std::vector<int> missing = missing_among(iteration, first, shape.n);
    const DrawnBatch drawn =
        draw(iteration, first, shape.n, shape, missing.empty() ? training::HostImages{} : load(missing));
    run_mini_batch(
        {.shape = shape,
         .images = drawn.samples,
         .truths = drawn.truths,
         .batch_info = {.dropout_key = Random(seed_, RandomStream::kDropout, iteration, number).bits()},
         .stop_layer = last_layer_without_gradient(config_, iteration),
         .only_forward = true});
  }
}

// The rolling statistics lag a hundred mini-batches behind the weights, and belong to no average of them.
darknet::Weights Trainer::snapshot(int samples, const ImageSource& load) {
  const std::lock_guard lock(mutex_);
  const bool average = has_average_ && config_.optimizer.ema_ramp > 0;
  darknet::Weights weights = read_weights(average);
  require_finite(*model_, weights.values);
  training::Parameters& parameters = session_.parameters();
  if (samples <= 0 || !parameters.has_rolling_statistics()) return weights;
  const int mini_batches = ceil_div(samples, usual_mini_batch_shape().n);
  const training::Address values = parameters.buffers().values;
  const ParameterValues own = average ? parameters.read(values) : ParameterValues{};
  clear_stale_gradients();
  has_stale_gradients_ = true;
  try {
    if (average) parameters.write(weights.values, values);
    queue_statistics(mini_batches, load);
  } catch (...) {
    if (average) parameters.write(own, values);
    throw;
  }
  if (average) parameters.write(own, values);
  parameters.read_statistics(mini_batches, weights.values);
  require_finite(*model_, weights.values);
  return weights;
}

void Trainer::save_weights(const std::filesystem::path& path, bool average) {
  const std::lock_guard lock(mutex_);
  if (average && !has_average_) throw ArgumentError("the moving average of the weights has not begun.");
  const darknet::Weights weights = read_weights(average);
  require_finite(*model_, weights.values);
  darknet::write_weights(*model_, weights, path);
}

}  // namespace duskdet
