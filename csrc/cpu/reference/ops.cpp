#include "cpu/reference/ops.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <vector>

#include "math/activation.h"
#include "math/decode.h"
#include "math/reorg.h"
#include "passes/alias.h"

namespace duskdet::cpu {
namespace {

using In = HostView<const float>;

// Calls body(output pixel, image, y, x).
template <class Body>
void for_each_pixel(const Operands& operands, const Body& body) {
  const Shape shape = operands.output.shape;
  operands.pool.for_each(std::int64_t{shape.n} * shape.h, [&](std::int64_t row, int) {
    const int n = static_cast<int>(row / shape.h), y = static_cast<int>(row % shape.h);
    for (int x = 0; x < shape.w; ++x) body(operands.output.pixel(n, y, x), n, y, x);
  });
}

// Sets each output to value(image, y, x, channel).
template <class Value>
void fill(const Operands& operands, const Value& value) {
  for_each_pixel(operands, [&](float* out, int n, int y, int x) {
    for (int c = 0; c < operands.output.shape.c; ++c) out[c] = value(n, y, x, c);
  });
}

// Calls body(input pixel, tap) for the taps of a window that lie inside the map.
template <class Body>
void for_each_tap(const Window& window, In in, int n, int y, int x, const Body& body) {
  for (int u = 0; u < window.y.size; ++u) {
    for (int v = 0; v < window.x.size; ++v) {
      const int row = window.y.source(y, u), column = window.x.source(x, v);
      if (row < 0 || row >= in.shape.h || column < 0 || column >= in.shape.w) continue;
      body(in.pixel(n, row, column), u * window.x.size + v);
    }
  }
}

// The value at `index` of an image, counting in channel, row, column order.
template <class T>
T& at_planar_index(HostView<T> view, int n, int index) {
  const int plane = view.shape.h * view.shape.w;
  return view.pixel(std::int64_t{n} * plane + index % plane)[index / plane];
}

void run(const Convolution& op, const Operands& operands) {
  const In in = operands.inputs[0];
  const int channels = in.shape.c / op.groups, filters_per_group = op.filters / op.groups,
            taps = op.window.taps();
  const float* weights = operands.parameters[op.weights].data();
  const float* bias = operands.parameters[*op.bias].data();
  fill(operands, [&](int n, int y, int x, int f) {
    const float* filter = weights + std::int64_t{f} * channels * taps;
    const int first_channel = f / filters_per_group * channels;
    double sum = bias[f];
    for_each_tap(op.window, in, n, y, x, [&](const float* pixel, int tap) {
      for (int c = 0; c < channels; ++c) sum += pixel[first_channel + c] * filter[c * taps + tap];
    });
    const float value = activate(op.activation, static_cast<float>(sum));
    if (operands.inputs.size() == 1) return value;
    return activate(op.final_activation, value + operands.inputs[1].pixel(n, y, x)[f]);
  });
}

void run(const Activate& op, const Operands& operands) {
  fill(operands, [&](int n, int y, int x, int c) {
    return activate(op.activation, operands.inputs[0].pixel(n, y, x)[c]);
  });
}

void run(const NormalizeChannels& op, const Operands& operands) {
  using enum NormalizeChannels::Kind;
  const int channels = operands.output.shape.c;
  for_each_pixel(operands, [&](float* out, int n, int y, int x) {
    const float* in = operands.inputs[0].pixel(n, y, x);
    const float shift = op.kind == kExpBelowMax ? *std::max_element(in, in + channels) : 0;
    float sum = kNormalizationFloor;
    for (int c = 0; c < channels; ++c)
      sum += out[c] = op.kind == kRelu ? std::max(in[c], 0.f) : std::exp(in[c] - shift);
    for (int c = 0; c < channels; ++c) out[c] /= sum;
  });
}

void run(const Pool& op, const Operands& operands) {
  fill(operands, [&](int n, int y, int x, int c) {
    float largest = -INFINITY, sum = 0, cells = 0;
    for_each_tap(op.window, operands.inputs[0], n, y, x, [&](const float* pixel, int) {
      largest = std::max(largest, pixel[c]);
      sum += pixel[c];
      ++cells;
    });
    return op.kind == Pool::Kind::kMax ? largest : sum / cells;
  });
}

void run(const GlobalMean&, const Operands& operands) {
  const In in = operands.inputs[0];
  const int plane = in.shape.h * in.shape.w;
  fill(operands, [&](int n, int, int, int c) {
    double sum = 0;
    for (int i = 0; i < plane; ++i) sum += in.pixel(std::int64_t{n} * plane + i)[c];
    return static_cast<float>(sum / plane);
  });
}

void run(const ChannelMax& op, const Operands& operands) {
  const In in = operands.inputs[0];
  fill(operands, [&](int n, int y, int x, int c) {
    float largest = -INFINITY;
    for (int source = c; source < in.shape.c; source += op.channels)
      largest = std::max(largest, in.pixel(n, y, x)[source]);
    return largest;
  });
}

void run(const Copy&, const Operands& operands) {
  fill(operands, [&](int n, int y, int x, int c) { return operands.inputs[0].pixel(n, y, x)[c]; });
}

void run(const Add& op, const Operands& operands) {
  const Shape shape = operands.output.shape;
  const auto weight = [&](std::size_t input, int c) {
    return op.weights ? operands.parameters[*op.weights][input * shape.c + c] : 1.f;
  };
  fill(operands, [&](int n, int y, int x, int c) {
    float sum = weight(0, c) * operands.inputs[0].pixel(n, y, x)[c];
    for (std::size_t i = 1; i < operands.inputs.size(); ++i) {
      const In other = operands.inputs[i];
      const int sample = std::max(other.shape.w / shape.w, 1), spread = std::max(shape.w / other.shape.w, 1);
      const int row = y / spread * sample, column = x / spread * sample;
      if (c >= other.shape.c || y % spread || x % spread || row >= other.shape.h || column >= other.shape.w)
        continue;
      sum = op.alpha * sum + op.beta * weight(i, c) * other.pixel(n, row, column)[c];
    }
    return activate(op.activation, sum);
  });
}

void run(const Multiply& op, const Operands& operands) {
  using enum Multiply::Broadcast;
  const In factors = operands.inputs[1];
  fill(operands, [&](int n, int y, int x, int c) {
    const float* pixel = op.over == kPixels ? factors.pixel(n, 0, 0) : factors.pixel(n, y, x);
    return activate(op.activation,
                    operands.inputs[0].pixel(n, y, x)[c] * pixel[op.over == kChannels ? 0 : c]);
  });
}

void run(const Upsample& op, const Operands& operands) {
  fill(operands, [&](int n, int y, int x, int c) {
    return op.scale * operands.inputs[0].pixel(n, y / op.stride, x / op.stride)[c];
  });
}

void run(const Reorg& op, const Operands& operands) {
  const Shape wide = wide_shape(op, operands.inputs[0].shape), out = operands.output.shape;
  const auto source = op.reverse ? depth_to_space_source : space_to_depth_source;
  fill(operands, [&](int n, int y, int x, int c) {
    return at_planar_index(operands.inputs[0], n, source((c * out.h + y) * out.w + x, wide, op.stride));
  });
}

void run(const Softmax& op, const Operands& operands) {
  const Shape shape = operands.output.shape;
  const int length = shape.c * shape.h * shape.w / op.groups;
  operands.pool.for_each(std::int64_t{shape.n} * op.groups, [&](std::int64_t task, int) {
    const int n = static_cast<int>(task / op.groups), first = static_cast<int>(task % op.groups) * length;
    const auto in = [&](int i) { return at_planar_index(operands.inputs[0], n, first + i) / op.temperature; };
    float largest = -INFINITY;
    double sum = 0;
    for (int i = 0; i < length; ++i) largest = std::max(largest, in(i));
    for (int i = 0; i < length; ++i) sum += std::exp(in(i) - largest);
    for (int i = 0; i < length; ++i) {
      at_planar_index(operands.output, n, first + i) = static_cast<float>(std::exp(in(i) - largest) / sum);
    }
  });
}

void run(const ActivateHead& op, const Operands& operands) {
  const In in = operands.inputs[0];
  const HostView<float> out = operands.output;
  operands.pool.for_each(in.shape.n, [&](std::int64_t image, int) {
    const int n = static_cast<int>(image);
    for (int index = 0; index < slots_per_image(op.head, in.shape); ++index) {
      const auto offset = [&](int stride, int entry) {
        return entry_offset(op.head, in.shape, stride, index / op.head.slots, index % op.head.slots, entry);
      };
      const SlotReader slot(op.head, [&](int entry) { return in.pixel(n, 0, 0)[offset(in.stride, entry)]; });
      for (int entry = 0; entry < op.head.entries(); ++entry) {
        out.pixel(n, 0, 0)[offset(out.stride, entry)] = slot.activated(entry);
      }
    }
  });
}

template <class Removed>
  requires kRemovedByPasses<Removed>
void run(const Removed&, const Operands&) {
  throw std::logic_error("an op that the passes remove has reached a kernel");
}

}  // namespace

void run_reference(const Op& op, const Operands& operands) {
  std::visit([&](const auto& specific) { run(specific, operands); }, op);
}

}  // namespace duskdet::cpu
