#pragma once

#include <cfloat>
#include <cstdint>

namespace duskdet {

// How one layer of a cfg takes part in training.
struct LayerRules {
  float rate = 1;
  std::int64_t first_update = 0;  // The iteration from which its parameters change.
  std::int64_t stop_backward_until =
      0;  // Before this iteration, neither it nor any earlier layer gets a gradient.
  bool only_forward = false;
  bool fixed_statistics = false;  // Its batch norm works as at inference.
  bool convolutional = false;     // Adam and the moving average are for these alone.
  float clip = FLT_MAX;
};

}  // namespace duskdet
