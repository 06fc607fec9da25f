// The operations of a network, as plain data. They know nothing of devices, buffers or Darknet's syntax.
#pragma once

#include <optional>
#include <span>
#include <stdexcept>
#include <string_view>
#include <variant>

#include "core/activation.h"
#include "core/head_layout.h"
#include "core/shape.h"

namespace duskdet {

using ParameterId = int;  // An index into Graph::parameters.

// How a window slides along one axis.
struct Axis {
  int size = 1, stride = 1, dilation = 1;
  int pad_before = 0, pad_after = 0;

  DUSKDET_PORTABLE int reach() const { return (size - 1) * dilation + 1; }
  DUSKDET_PORTABLE int source(int output, int tap) const {
    return output * stride - pad_before + tap * dilation;
  }
  bool operator==(const Axis&) const = default;
};

struct Window {
  Axis y, x;

  DUSKDET_PORTABLE int taps() const { return y.size * x.size; }
  bool operator==(const Window&) const = default;
};

struct Input {};

// activation(x * weights + bias). With a second input r: final_activation(that + r).
struct Convolution {
  int filters = 0;
  int groups = 1;
  Window window;
  ParameterId weights = 0;  // [filters][channels / groups][window.y.size][window.x.size]
  std::optional<ParameterId> bias;
  Activation activation = Activation::kLinear;
  Activation final_activation = Activation::kLinear;
  bool covers_input = false;     // A fully connected layer: it takes no other input size than its window's.
  std::optional<int> quantized;  // It multiplies in int8, by these of the model's QuantizedFilters.
};

inline bool is_depthwise(const Convolution& op, int input_channels) {
  return op.groups > 1 && op.groups == op.filters && op.groups == input_channels;
}

inline constexpr float kBatchNormEpsilon = 1e-5f;

// activation(scale (x - mean) / sqrt(variance + epsilon) + bias), per channel.
struct BatchNorm {
  ParameterId bias = 0, scale = 0, mean = 0, variance = 0;
  Activation activation = Activation::kLinear;
};

struct Activate {
  Activation activation = Activation::kLinear;
};

inline constexpr float kNormalizationFloor = 1e-4f;

// f(x) / (kNormalizationFloor + the sum of f over the pixel's channels).
struct NormalizeChannels {
  enum class Kind { kRelu, kExp, kExpBelowMax } kind = Kind::kRelu;
};

// Cells outside the map take no part, in the mean either.
struct Pool {
  enum class Kind { kMax, kMean } kind = Kind::kMax;
  Window window;
};

struct GlobalMean {};

// Output channel c is the maximum of the input channels that equal c modulo `channels`.
struct ChannelMax {
  int channels = 1;
};

struct Concat {};

struct Slice {
  int begin = 0, channels = 0;
};

// Exists only in a schedule, where a value cannot be produced in the place that it is needed.
struct Copy {};

// activation(sum of weight_i x_i), in the shape of the first input. Another input adds to the channels that
// it has; a larger one is sampled at whole strides, and a smaller one is spread at whole strides.
struct Add {
  enum class Normalization { kNone, kRelu, kSoftmax };

  Activation activation = Activation::kLinear;
  std::optional<ParameterId> weights;  // [inputs][channels] if per_channel, else [inputs]
  bool per_channel = false;
  Normalization normalization = Normalization::kNone;
  float alpha = 1, beta = 1;  // Where another input adds: alpha sum + beta weight_i x_i.
};

// activation(x factor). The second input is broadcast along the axes that `over` names.
struct Multiply {
  enum class Broadcast { kNothing, kPixels, kChannels } over = Broadcast::kNothing;
  Activation activation = Activation::kLinear;
};

// Nearest neighbour, times `scale`.
struct Upsample {
  int stride = 2;
  float scale = 1;
};

// Space-to-depth, or with `reverse` its inverse. YOLOv2's variant (`legacy`) permutes the same memory as if
// it had another shape: see `wide_shape`.
struct Reorg {
  int stride = 1;
  bool reverse = false;
  bool legacy = false;
};

// Over each of `groups` equal runs of an image's values, taken in channel, row, column order.
struct Softmax {
  int groups = 1;
  float temperature = 1;
};

// The identity, except in training.
struct Dropout {
  float probability = 0;
};

// A head's own output tensor, which only a later layer or a caller may want. Boxes are read from its input.
struct ActivateHead {
  HeadLayout head;
};

using Op =
    std::variant<Input, Convolution, BatchNorm, Activate, NormalizeChannels, Pool, GlobalMean, ChannelMax,
                 Concat, Slice, Copy, Add, Multiply, Upsample, Reorg, Softmax, Dropout, ActivateHead>;

// The name of the op's struct.
std::string_view name_of(const Op& op);

// An op cannot take the shapes that it was given.
struct ShapeError : std::runtime_error {
  using std::runtime_error::runtime_error;
  int layer = -1;
};

Shape output_shape(const Op& op, std::span<const Shape> inputs);

// The shape on the wide side of the op's space-to-depth permutation.
Shape wide_shape(const Reorg& op, Shape input);

// Floating-point operations of a convolution, counting a multiply-add as two; 0 for any other op.
double flops(const Op& op, Shape first_input, Shape output);

// Whether an Add is just the sum of its inputs, element by element.
bool is_plain_sum(const Add& op, std::span<const Shape> inputs);

}  // namespace duskdet
