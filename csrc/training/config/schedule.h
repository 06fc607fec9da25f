// What changes from one iteration of training to the next. Each is a function of the iteration alone.
#pragma once

#include <cstdint>

#include "core/shape.h"
#include "training/config/config.h"
#include "training/update_rules.h"

namespace duskdet {

// `iteration` counts the update itself, so the first of a fresh run is number 1.
float learning_rate(const LearningRateSchedule& schedule, std::int64_t iteration, std::uint64_t seed);
UpdateSettings update_settings(const TrainingConfig& config, std::int64_t iteration, std::uint64_t seed);

// These take the number of updates before the one in question.
Size input_size(const TrainingConfig& config, Size configured, std::int64_t done, std::uint64_t seed);
int last_layer_without_gradient(const TrainingConfig& config, std::int64_t done);

}  // namespace duskdet
