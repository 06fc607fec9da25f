#include "training/config/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "training/random.h"

namespace duskdet {
namespace {

// How far through its cycle a warm restart is, from 0 to 1.
double cycle_progress(const LearningRateSchedule& schedule, double n) {
  double length = schedule.cycle;
  if (schedule.cycle_growth == 1) return n <= length ? n / length : (std::fmod(n - 1, length) + 1) / length;
  for (; n > length; length *= schedule.cycle_growth) n -= length;
  return n / length;
}

double scheduled_rate(const LearningRateSchedule& schedule, std::int64_t iteration, std::uint64_t seed) {
  using enum LearningRateSchedule::Policy;
  const auto n = static_cast<double>(iteration);
  double rate = schedule.rate;
  if (iteration < schedule.burn_in) return rate * std::pow(n / schedule.burn_in, schedule.power);
  switch (schedule.policy) {
    case kConstant: return rate;
    case kStep: return rate * std::pow(schedule.scale, iteration / schedule.step);
    case kSteps:
      for (std::size_t i = 0; i < schedule.steps.size() && schedule.steps[i] <= iteration; ++i)
        rate *= schedule.scales[i];
      return rate;
    case kExp: return rate * std::pow(schedule.gamma, n);
    case kPoly: return rate * std::pow(std::max(1 - n / schedule.max_batches, 0.0), schedule.power);
    case kSigmoid: return rate / (1 + std::exp(schedule.gamma * (n - schedule.step)));
    case kRandom:
      return rate * std::pow(Random(seed, RandomStream::kRate, iteration).between(0, 1), schedule.power);
    case kSgdr:
      return std::lerp(double{schedule.min_rate}, rate,
                       (1 + std::cos(std::numbers::pi * cycle_progress(schedule, n))) / 2);
  }
  return rate;
}

// The average follows the weights through the second half of a run, and takes their place for its last 1000
// iterations. In a run too short for that, it follows them to the end.
UpdateSettings::Average average_phase(std::int64_t iteration, int max_batches) {
  using enum UpdateSettings::Average;
  const int start = max_batches / 2, replacement = max_batches - 1000;
  if (iteration < start) return kIdle;
  if (replacement <= start || iteration < replacement) return kUpdate;
  return iteration == replacement ? kCopyToWeights : kIdle;
}

}  // namespace

float learning_rate(const LearningRateSchedule& schedule, std::int64_t iteration, std::uint64_t seed) {
  return static_cast<float>(scheduled_rate(schedule, iteration, seed));
}

UpdateSettings update_settings(const TrainingConfig& config, std::int64_t iteration, std::uint64_t seed) {
  const Optimizer& optimizer = config.optimizer;
  const auto correction = [&](double beta) {
    return static_cast<float>(1 / (1 - std::pow(beta, iteration)));
  };
  const auto n = static_cast<float>(iteration);
  const bool is_ramped = optimizer.ema_ramp > 0;
  return {.iteration = iteration,
          .rate = learning_rate(config.schedule, iteration, seed),
          .momentum = optimizer.momentum,
          .decay = optimizer.decay,
          .beta1 = optimizer.beta1,
          .beta2 = optimizer.beta2,
          .epsilon = optimizer.epsilon,
          .correction1 = correction(optimizer.beta1),
          .correction2 = correction(optimizer.beta2),
          .average = optimizer.ema_decay == 0 ? UpdateSettings::Average::kIdle
                     : is_ramped              ? UpdateSettings::Average::kUpdate
                                              : average_phase(iteration, config.schedule.max_batches),
          .ema_decay =
              is_ramped ? std::min(optimizer.ema_decay, n / (n + optimizer.ema_ramp)) : optimizer.ema_decay};
}

Size input_size(const TrainingConfig& config, Size configured, std::int64_t done, std::uint64_t seed) {
  constexpr int kPeriod = 10, kLargestAtTheEnd = 100;
  const float range = config.augmentation.size_range;
  if (range == 1) return configured;
  const std::int64_t drawn_at = done / kPeriod * kPeriod;
  const bool largest = drawn_at == 0 || drawn_at >= config.schedule.max_batches - kLargestAtTheEnd;
  const float factor = largest ? range : Random(seed, RandomStream::kSize, drawn_at).factor(range);
  const int step = config.augmentation.size_step;
  const auto side = [&](int length) {
    return static_cast<int>(std::round(factor * static_cast<float>(length) / static_cast<float>(step) + 1)) *
           step;
  };
  const Size size{side(configured.width), side(configured.height)};
  return factor < 1 && (size.width > configured.width || size.height > configured.height) ? configured : size;
}

int last_layer_without_gradient(const TrainingConfig& config, std::int64_t done) {
  int layer = static_cast<int>(config.layers.size()) - 1;
  while (layer >= 0 && config.layers[layer].stop_backward_until <= done) --layer;
  return layer;
}

}  // namespace duskdet
