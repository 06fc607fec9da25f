#pragma once

#include <span>
#include <vector>

#include "core/shape.h"

namespace duskdet {

// Darknet's resize or letterbox of planes of floats, each `from` in size.
void resize_planes(std::span<const float> source, Size from, std::span<float> target, Size to,
                   bool letterbox);

// The rows of the source that it reads, in rising order. With no antialiasing, a tall image has many others.
std::vector<int> rows_read(Size from, Size to, bool letterbox);

}  // namespace duskdet
