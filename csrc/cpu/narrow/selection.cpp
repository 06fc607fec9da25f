#include "cpu/narrow/selection.h"

#include <algorithm>
#include <cstdint>
#include <limits>

namespace duskdet::cpu {
namespace {

// These give integers in the order of the values, and undo themselves.
std::uint8_t in_order(std::uint8_t level) { return level; }
std::int16_t in_order(std::int16_t bf16) { return static_cast<std::int16_t>(bf16 ^ (bf16 >> 15 & 0x7fff)); }

// The maximum is taken down the columns first, and then along the row.
template <class T>
void pool_row(const Window& window, const ValueView& input, int image, int y, const ValueView& output,
              T* __restrict columns) {
  constexpr T kLowest = std::numeric_limits<T>::min();
  const Shape in = input.shape, out = output.shape;
  const int channels = in.c;
  std::fill_n(columns, std::size_t{1} * in.w * channels, kLowest);
  for (int u = 0; u < window.y.size; ++u) {
    const int row = window.y.source(y, u);
    for (int x = 0; x < in.w && row >= 0 && row < in.h; ++x) {
      const auto* values =
          reinterpret_cast<const T*>(input.pixel((std::int64_t{image} * in.h + row) * in.w + x));
      T* const largest = columns + std::size_t{1} * x * channels;
      for (int c = 0; c < channels; ++c) largest[c] = std::max(largest[c], in_order(values[c]));
    }
  }
  for (int x = 0; x < out.w; ++x) {
    auto* const largest = reinterpret_cast<T*>(output.pixel((std::int64_t{image} * out.h + y) * out.w + x));
    std::fill_n(largest, channels, kLowest);
    for (int v = 0; v < window.x.size; ++v) {
      const int column = window.x.source(x, v);
      if (column < 0 || column >= in.w) continue;
      const T* const values = columns + std::size_t{1} * column * channels;
      for (int c = 0; c < channels; ++c) largest[c] = std::max(largest[c], values[c]);
    }
    for (int c = 0; c < channels; ++c) largest[c] = in_order(largest[c]);
  }
}

}  // namespace

void select_narrow(const Op& op, const ValueView& input, const ValueView& output, Workspace& workspace) {
  const Shape in = input.shape, out = output.shape;
  const auto* pool = std::get_if<Pool>(&op);
  const auto* upsample = std::get_if<Upsample>(&op);
  const int stride = upsample ? upsample->stride : 1, bytes = out.c * bytes_of(output.type.element);
  const std::size_t scratch_floats = pool ? ceil_div(std::size_t{1} * in.w * bytes, sizeof(float)) : 0;
  workspace.for_each(std::int64_t{out.n} * out.h, scratch_floats, [&](std::int64_t row, int, float* scratch) {
    const int image = static_cast<int>(row / out.h), y = static_cast<int>(row % out.h);
    if (!pool) {
      const std::int64_t first = (std::int64_t{image} * in.h + y / stride) * in.w;
      for (int x = 0; x < out.w; ++x)
        std::copy_n(input.pixel(first + x / stride), bytes, output.pixel(row * out.w + x));
    } else if (input.holds_bytes()) {
      pool_row(pool->window, input, image, y, output, reinterpret_cast<std::uint8_t*>(scratch));
    } else {
      pool_row(pool->window, input, image, y, output, reinterpret_cast<std::int16_t*>(scratch));
    }
  });
}

}  // namespace duskdet::cpu
