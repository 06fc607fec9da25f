#pragma once

#include <algorithm>

namespace duskdet {

// The edges of a box or a tile along one axis, in pixels of the sample.
struct Interval {
  float low, high;

  float length() const { return high - low; }
  Interval within(Interval bounds) const {
    return {std::clamp(low, bounds.low, bounds.high), std::clamp(high, bounds.low, bounds.high)};
  }
};

}  // namespace duskdet
