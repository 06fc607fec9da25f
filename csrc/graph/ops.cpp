// The shape rule of each op.
#include "graph/ops.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/errors.h"
#include "core/limits.h"

namespace duskdet {
namespace {

using Shapes = std::span<const Shape>;

template <class... Parts>
void require(bool condition, const Parts&... cause) {
  if (!condition) throw ShapeError(text(cause...));
}

// Takes wide integers, so that a rule can multiply first and be refused afterwards.
Shape checked(int n, std::int64_t c, std::int64_t h, std::int64_t w) {
  require(c <= limits::kChannels, "its output would have ", c, " channels; the limit is ", limits::kChannels);
  require(std::max(h, w) <= limits::kSide, "its output would be ", w, "x", h, "; the limit is ",
          limits::kSide, " a side");
  require(c * h * w <= limits::kTensorValues / n, "its output would hold ", c * h * w,
          " values an image, in a batch of ", n, "; the limit is ", limits::kTensorValues, " in all");
  return {n, static_cast<int>(c), static_cast<int>(h), static_cast<int>(w)};
}

Shape slide(const Window& window, Shape in, int channels) {
  const auto positions = [&](const Axis& axis, int extent) {
    const int room = extent + axis.pad_before + axis.pad_after - axis.reach();
    require(room >= 0, "its ", in.size(), " input is smaller than its window");
    return room / axis.stride + 1;
  };
  return checked(in.n, channels, positions(window.y, in.h), positions(window.x, in.w));
}

// Element-wise ops keep the shape of their first input.
template <class ElementWise>
Shape rule(const ElementWise&, Shapes in) {
  return checked(in[0].n, in[0].c, in[0].h, in[0].w);
}

Shape rule(const Convolution& op, Shapes in) {
  const Size window{op.window.x.size, op.window.y.size};
  require(!op.covers_input || in[0].size() == window, "its weights are for a ", window,
          " input, but it gets ", in[0].size());
  require(in[0].c % op.groups == 0 && op.filters % op.groups == 0, "groups=", op.groups,
          " must divide both its ", in[0].c, " input channels and its ", op.filters, " filters");
  return slide(op.window, in[0], op.filters);
}

Shape rule(const Pool& op, Shapes in) { return slide(op.window, in[0], in[0].c); }

Shape rule(const GlobalMean&, Shapes in) { return {in[0].n, in[0].c, 1, 1}; }

Shape rule(const ChannelMax& op, Shapes in) {
  require(op.channels <= in[0].c, "out_channels=", op.channels, " is more than its input's ", in[0].c);
  return {in[0].n, op.channels, in[0].h, in[0].w};
}

Shape rule(const Concat&, Shapes in) {
  std::int64_t channels = 0;
  for (const Shape& part : in) {
    require(part.size() == in[0].size(), "it joins maps of different sizes, ", in[0].size(), " and ",
            part.size());
    channels += part.c;
  }
  return checked(in[0].n, channels, in[0].h, in[0].w);
}

Shape rule(const Slice& op, Shapes in) { return {in[0].n, op.channels, in[0].h, in[0].w}; }

Shape rule(const Add&, Shapes in) {
  const auto ratio = [](int a, int b) { return a >= b ? a / b : b / a == 1 ? 1 : -(b / a); };
  for (const Shape& other : in) {
    require(ratio(in[0].w, other.w) == ratio(in[0].h, other.h), "it adds maps of different proportions, ",
            in[0].size(), " and ", other.size());
  }
  return in[0];
}

Shape rule(const Multiply& op, Shapes in) {
  Shape wanted = in[0];
  if (op.over == Multiply::Broadcast::kPixels) wanted.h = wanted.w = 1;
  if (op.over == Multiply::Broadcast::kChannels) wanted.c = 1;
  require(in[1] == wanted, "its factors must be ", wanted, ", but the layer before gives ", in[1]);
  return in[0];
}

Shape rule(const Upsample& op, Shapes in) {
  return checked(in[0].n, in[0].c, std::int64_t{in[0].h} * op.stride, std::int64_t{in[0].w} * op.stride);
}

Shape rule(const Reorg& op, Shapes in) {
  const auto [n, c, h, w] = in[0];
  const std::int64_t s = op.stride, block = s * s;
  const std::int64_t multiple = op.legacy ? block : op.reverse ? block * block : 1;
  require(c % multiple == 0, "its ", c, " input channels must be a multiple of ", multiple);
  if (op.reverse) return checked(n, c / block, h * s, w * s);
  require(h % s == 0 && w % s == 0, "the sides of its ", in[0].size(), " input must be multiples of ", s);
  return checked(n, c * block, h / s, w / s);
}

Shape rule(const Softmax& op, Shapes in) {
  const std::int64_t values = in[0].values() / in[0].n;
  require(values % op.groups == 0, "groups=", op.groups, " must divide its ", values, " inputs");
  return in[0];
}

Shape rule(const ActivateHead& op, Shapes in) {
  if (const auto* flat = op.head.as<Yolov1Head>()) {
    const std::int64_t wanted = flat->inputs(op.head.classes, op.head.slots);
    const std::int64_t given = in[0].values() / in[0].n;
    require(given == wanted, "it needs side * side * (classes + 5 * num) = ", wanted, " inputs, but gets ",
            given);
  }
  return in[0];
}

}  // namespace

std::string_view name_of(const Op& op) {
  static constexpr std::array kNames = {
      "Input",   "Convolution", "BatchNorm",   "Activate", "NormalizeChannels",
      "Pool",    "GlobalMean",  "ChannelMax",  "Concat",   "Slice",
      "Copy",    "Add",         "Multiply",    "Upsample", "Reorg",
      "Softmax", "Dropout",     "ActivateHead"};
  static_assert(kNames.size() == std::variant_size_v<Op>);
  return kNames[op.index()];
}

Shape output_shape(const Op& op, Shapes inputs) {
  return std::visit([&](const auto& specific) { return rule(specific, inputs); }, op);
}

Shape wide_shape(const Reorg& op, Shape input) {
  const int factor = op.legacy ? op.stride : op.reverse ? op.stride * op.stride : 1;
  return {input.n, input.c / (factor * factor), input.h * factor, input.w * factor};
}

double flops(const Op& op, Shape first_input, Shape output) {
  const auto* convolution = std::get_if<Convolution>(&op);
  if (!convolution) return 0;
  return 2.0 * static_cast<double>(output.values()) * convolution->window.taps() *
         (first_input.c / convolution->groups);
}

bool is_plain_sum(const Add& op, Shapes inputs) {
  return !op.weights && op.alpha == 1 && op.beta == 1 &&
         std::ranges::all_of(inputs, [&](Shape shape) { return shape == inputs[0]; });
}

}  // namespace duskdet
