#include "engine/resize.h"

#include "math/resize.h"

namespace duskdet {

void resize_planes(std::span<const float> source, Size from, std::span<float> target, Size to,
                   bool letterbox) {
  const FittedImage fitted = fit_image(from, to, letterbox);
  float* out = target.data();
  for (; !source.empty(); source = source.subspan(std::size_t{1} * from.width * from.height)) {
    const auto plane = [&](int y, int x) { return source[std::size_t{1} * y * from.width + x]; };
    for (int y = 0; y < to.height; ++y) {
      for (int x = 0; x < to.width; ++x) *out++ = sample_resized(plane, from, fitted, y, x);
    }
  }
}

std::vector<int> rows_read(Size from, Size to, bool letterbox) {
  const int height = fit_image(from, to, letterbox).size.height;
  std::vector<int> rows;
  for (int y = 0; y < height; ++y) {
    const Taps taps = resize_taps(y, from.height, height);
    for (const int row : {taps.first, taps.second}) {
      if (rows.empty() || row > rows.back()) rows.push_back(row);
    }
  }
  return rows;
}

}  // namespace duskdet
