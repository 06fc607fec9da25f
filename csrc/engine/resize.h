#pragma once

#include <span>

#include "core/shape.h"

namespace duskdet {

// Darknet's resize or letterbox of planes of floats, each `from` in size.
void resize_planes(std::span<const float> source, Size from, std::span<float> target, Size to,
                   bool letterbox);

}  // namespace duskdet
