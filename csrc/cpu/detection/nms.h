#pragma once

#include <cstddef>
#include <span>

#include "math/box.h"

namespace duskdet::cpu {

// Non-maximum suppression among detections of one class, with the arguments of `suppresses`. Those that are
// kept move to the front, best first. Returns their number.
std::size_t non_max_suppression(std::span<Detection> detections, NmsRule rule, float threshold, float aspect);

}  // namespace duskdet::cpu
