// The settings of the optimiser, as a device reads them.
#pragma once

#include <cfloat>
#include <cstdint>

namespace duskdet {

inline constexpr float kMaxLossScale = 1024;  // Of the gradients, in fp16.

// The share of a rolling mean or variance that survives one mini-batch.
inline constexpr float kRollingDecay = 0.99f;

// What holds for one array of parameters throughout training.
struct UpdateRule {
  enum class Kind { kFixed, kMomentum, kAdam, kAdamW, kRolling };

  Kind kind = Kind::kFixed;
  float rate = 1;
  std::int64_t first_update = 0;
  float max_value = FLT_MAX, max_velocity = FLT_MAX;
  bool decays = false, averaged = false;
  int uses = 1;  // How many layers roll it in each mini-batch.
};

// What holds for all parameters in one iteration.
struct UpdateSettings {
  enum class Average { kIdle, kUpdate, kCopyToWeights };

  std::int64_t iteration = 0;
  float rate = 0, images = 1;
  int mini_batches = 1;  // Over all ranks.
  float momentum = 0, decay = 0;
  float beta1 = 0, beta2 = 0, epsilon = 0;
  float correction1 = 1, correction2 = 1;  // Adam's 1 / (1 - beta^iteration).
  Average average = Average::kIdle;
  float ema_decay = 0;
  float max_sound_value = FLT_MAX;  // A parameter that learns has exploded if it grows beyond this.
};

}  // namespace duskdet
