// Non-maximum suppression on the host: for the CPU back end, and for callers that hold candidates themselves.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "math/box.h"

namespace duskdet {

// Best first, by `ranks_before`.
void sort_by_rank(std::span<Detection> detections);

// Takes the arguments of `suppresses`, and ignores classes. The detections that are kept move to the front,
// best first. Returns their number.
std::size_t non_max_suppression(std::span<Detection> detections, NmsRule rule, float threshold, float aspect);

// The indices of the boxes that no better kept one suppresses, best first. Of equal
// scores the earlier is better, and NaN is the worst.
std::vector<int> kept_indices(std::span<const Box> boxes, std::span<const float> scores, NmsRule rule,
                              float threshold);

}  // namespace duskdet
