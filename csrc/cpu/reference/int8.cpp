#include "cpu/reference/int8.h"

#include <algorithm>
#include <cmath>

#include "math/activation.h"

namespace duskdet::cpu {
namespace {

// NaN becomes 0.
std::uint8_t quantize(float value, ValueType type) {
  const float level = std::nearbyint(std::fma(value, 1 / type.scale, static_cast<float>(type.zero_point)));
  return static_cast<std::uint8_t>(std::fmin(std::fmax(level, 0.f), 255.f));
}

float read(const ValueView& view, std::int64_t pixel, int channel) {
  if (!view.holds_bytes()) return view.floats().pixel(pixel)[channel];
  return view.type.scale * static_cast<float>(view.bytes().pixel(pixel)[channel] - view.type.zero_point);
}

void write(const ValueView& view, std::int64_t pixel, int channel, float value) {
  if (view.holds_bytes()) {
    view.bytes().pixel(pixel)[channel] = quantize(value, view.type);
  } else {
    view.floats().pixel(pixel)[channel] = value;
  }
}

// Calls body(image, y, x).
template <class Body>
void for_each_pixel(Shape shape, ThreadPool& pool, const Body& body) {
  pool.for_each(std::int64_t{shape.n} * shape.h, [&](std::int64_t row, int) {
    for (int x = 0; x < shape.w; ++x)
      body(static_cast<int>(row / shape.h), static_cast<int>(row % shape.h), x);
  });
}

// Calls body(row, column, tap) for the taps of a window that lie inside the map.
template <class Body>
void for_each_tap(const Window& window, Shape map, int y, int x, const Body& body) {
  for (int u = 0; u < window.y.size; ++u) {
    for (int v = 0; v < window.x.size; ++v) {
      const int row = window.y.source(y, u), column = window.x.source(x, v);
      if (row >= 0 && row < map.h && column >= 0 && column < map.w) body(row, column, u * window.x.size + v);
    }
  }
}

}  // namespace

void convolve_quantized(const Convolution& op, const QuantizedFilters& filters, const TypedOperands& operands,
                        ThreadPool& pool) {
  const Shape in = operands.inputs[0].shape, out = operands.output.shape;
  std::vector<std::int16_t> centred(in.values());
  const HostView<std::int16_t> input{centred.data(), in, in.c};
  pool.for_each(in.pixels(), [&](std::int64_t pixel, int) {
    for (int c = 0; c < in.c; ++c) {
      const float value =
          read(operands.inputs[0], pixel, c) * (filters.factors.empty() ? 1 : filters.factors[c]);
      input.pixel(pixel)[c] =
          static_cast<std::int16_t>(quantize(value, filters.input) - filters.input.zero_point);
    }
  });
  const int channels = in.c / op.groups, taps = op.window.taps();
  for_each_pixel(out, pool, [&](int n, int y, int x) {
    const std::int64_t pixel = (std::int64_t{n} * out.h + y) * out.w + x;
    // The window, in the order of the weights. Padding is zero.
    std::vector<std::int16_t> window(std::size_t{1} * in.c * taps);
    for_each_tap(op.window, in, y, x, [&](int row, int column, int tap) {
      for (int c = 0; c < in.c; ++c) window[c * taps + tap] = input.pixel(n, row, column)[c];
    });
    const int depth = channels * taps;
    for (int f = 0; f < op.filters; ++f) {
      const std::int16_t* values = &window[f / (op.filters / op.groups) * depth];
      const std::int8_t* weights = &filters.weights[std::size_t{1} * f * depth];
      std::int32_t sum = 0;
      for (int k = 0; k < depth; ++k) sum += values[k] * weights[k];
      float value =
          std::fma(static_cast<float>(sum), filters.input.scale * filters.scales[f], filters.bias[f]);
      value = activate(op.activation, value);
      if (operands.inputs.size() > 1)
        value = activate(op.final_activation, value + read(operands.inputs[1], pixel, f));
      write(operands.output, pixel, f, value);
    }
  });
}

void select_bytes(const Op& op, const TypedOperands& operands, ThreadPool& pool) {
  const HostView<std::uint8_t> in = operands.inputs[0].bytes(), out = operands.output.bytes();
  if (const auto* max_pool = std::get_if<Pool>(&op)) {
    return for_each_pixel(out.shape, pool, [&](int n, int y, int x) {
      std::uint8_t* const largest = out.pixel(n, y, x);
      const int channels = out.shape.c;
      std::fill_n(largest, channels, 0);
      for_each_tap(max_pool->window, in.shape, y, x, [&](int row, int column, int) {
        const std::uint8_t* const values = in.pixel(n, row, column);
        for (int c = 0; c < channels; ++c) largest[c] = std::max(largest[c], values[c]);
      });
    });
  }
  const int stride = std::holds_alternative<Copy>(op) ? 1 : std::get<Upsample>(op).stride;
  for_each_pixel(out.shape, pool, [&](int n, int y, int x) {
    std::copy_n(in.pixel(n, y / stride, x / stride), out.shape.c, out.pixel(n, y, x));
  });
}

}  // namespace duskdet::cpu
