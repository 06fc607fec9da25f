// The geometry of Darknet's resize and letterbox.
#pragma once

#include <cstdint>

#include "core/portable.h"
#include "core/shape.h"
#include "math/box.h"

namespace duskdet {

inline constexpr float kLetterboxFill = 0.5f;

// Where a resized image lies in the network's input.
struct FittedImage {
  int left = 0, top = 0;
  Size size;
};

DUSKDET_PORTABLE FittedImage fit_image(Size image, Size network, bool letterbox) {
  Size size = network;
  if (letterbox) {
    const std::int64_t height_scaled = std::int64_t{image.height} * network.width;
    const std::int64_t width_scaled = std::int64_t{image.width} * network.height;
    if (height_scaled < width_scaled) {
      size.height = static_cast<int>(height_scaled / image.width);
    } else {
      size.width = static_cast<int>(width_scaled / image.height);
    }
    size = {size.width > 0 ? size.width : 1, size.height > 0 ? size.height : 1};
  }
  return {(network.width - size.width) / 2, (network.height - size.height) / 2, size};
}

// From fractions of the network's input to fractions of the image. Darknet halves the margin exactly here,
// although it pasted the image at a whole pixel.
DUSKDET_PORTABLE Box box_in_image(const Box& box, Size fitted, Size network) {
  if (fitted.width == network.width && fitted.height == network.height) return box;
  const float scale_x = static_cast<float>(network.width) / static_cast<float>(fitted.width);
  const float scale_y = static_cast<float>(network.height) / static_cast<float>(fitted.height);
  return {(box.x - 0.5f) * scale_x + 0.5f, (box.y - 0.5f) * scale_y + 0.5f, box.w * scale_x, box.h * scale_y};
}

// Two neighbouring source samples, and the share of the second.
struct Taps {
  int first, second;
  float fraction;

  DUSKDET_PORTABLE float blend(float a, float b) const { return a + fraction * (b - a); }
};

// Bilinear with aligned corners and no antialiasing.
DUSKDET_PORTABLE Taps resize_taps(int target, int source_length, int target_length) {
  const int last = source_length - 1;
  if (target == target_length - 1) return {last, last, 0};
  const float step = static_cast<float>(last) / static_cast<float>(target_length - 1);
  const float position = static_cast<float>(target) * step;
  const int first = static_cast<int>(position);
  if (first >= last) return {last, last, 0};
  return {first, first + 1, position - static_cast<float>(first)};
}

// One value of the resized image. `source(y, x)` reads the original.
template <class Pixels>
float sample_resized(const Pixels& source, Size from, const FittedImage& fitted, int y, int x) {
  y -= fitted.top;
  x -= fitted.left;
  if (y < 0 || y >= fitted.size.height || x < 0 || x >= fitted.size.width) return kLetterboxFill;
  const Taps rows = resize_taps(y, from.height, fitted.size.height);
  const Taps columns = resize_taps(x, from.width, fitted.size.width);
  const auto along = [&](int row) {
    return columns.blend(source(row, columns.first), source(row, columns.second));
  };
  return rows.blend(along(rows.first), along(rows.second));
}

}  // namespace duskdet
