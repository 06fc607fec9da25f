// The backward pass of a depthwise convolution, where it is not itself a convolution.
#pragma once

#include "training/kernels/view.h"
#include "training/scratch.h"

namespace duskdet::training {

// The output along an axis whose tap number `tap` reads `position`, or -1.
DUSKDET_PORTABLE int reader_of(const Axis& axis, int position, int tap) {
  const int start = position + axis.pad_before - tap * axis.dilation;
  if (axis.stride == 1) return start;
  if (axis.stride == 2) return start & 1 ? -1 : start >> 1;  // Spares the common case a division.
  return start % axis.stride == 0 ? start / axis.stride : -1;
}

// Zeros outside the map. The load has no branch before it, so that a GPU issues a row of them at once.
template <class T>
DUSKDET_PORTABLE Pack pack_or_zeros(const View<T>& view, int row_pixel, int x, int c) {
  const bool inside = static_cast<unsigned>(x) < static_cast<unsigned>(view.shape.w);
  const Pack pack = view.pack(row_pixel + (inside ? x : 0), c);
  return inside ? pack : Pack(0);
}

// Whether a kernel for windows of this many adjacent columns, at this stride, suits the axis.
inline bool has_taps(const Axis& axis, int size, int stride) {
  return axis.size == size && axis.stride == stride && axis.dilation == 1;
}

// The weights as [tap][channel], with zeros up to a whole pack.
template <class Launcher>
Array<float> weights_by_tap(Launcher& launcher, const Convolution& op, const BoundNode& node) {
  const int channels = op.filters, row = round_up(channels, kPack), taps = op.window.taps();
  const Array<const float> weights{node.parameters.value(op.weights)};
  const Array<float> by_tap{launcher.scratch(ScratchUse::kResult, sizeof(float) * taps * row)};
  launcher.for_each(
      std::int64_t{taps} * row, DUSKDET_KERNEL(std::int64_t index) {
        const int tap = static_cast<int>(index) / row, c = static_cast<int>(index) % row;
        by_tap[index] = c < channels ? weights[c * taps + tap] : 0;
      });
  return by_tap;
}

// At stride 2, every second tap of each axis reads an input.
template <int kSide, class Launcher>
void halving_depthwise_input_gradient(Launcher& launcher, const Convolution& op, const Backward& node) {
  const Array<float> by_tap = weights_by_tap(launcher, op, node);
  const int row = round_up(op.filters, kPack), top = op.window.y.pad_before, left = op.window.x.pad_before;
  const ViewOn<Launcher> gradient = node.gradient;
  launcher.fill_packs(
      node.target(), node.accumulate, DUSKDET_KERNEL(Coord coord) {
        const int padded_y = coord.y + top, padded_x = coord.x + left;
        Pack sum{};
        DUSKDET_UNROLLED
        for (int i = 0; i <= kSide / 2; ++i) {
          const int u = (padded_y & 1) + 2 * i, y = (padded_y >> 1) - i;
          if (u >= kSide || !gradient.contains(y, 0)) continue;
          const int row_pixel = gradient.pixel(coord.n, y, 0);
          DUSKDET_UNROLLED
          for (int j = 0; j <= kSide / 2; ++j) {
            const int v = (padded_x & 1) + 2 * j, x = (padded_x >> 1) - j;
            if (v >= kSide) continue;
            sum = sum + pack_or_zeros(gradient, row_pixel, x, coord.c) *
                            by_tap.pack((u * kSide + v) * row + coord.c);
          }
        }
        return sum;
      });
}

// With phases a depthwise convolution would no longer be one, so each input gathers from its readers instead.
template <class Launcher>
void strided_depthwise_input_gradient(Launcher& launcher, const Convolution& op, const Backward& node) {
  const Window window = op.window;
  const auto halves = [&](int side) { return has_taps(window.y, side, 2) && has_taps(window.x, side, 2); };
  if (halves(3)) return halving_depthwise_input_gradient<3>(launcher, op, node);
  if (halves(5)) return halving_depthwise_input_gradient<5>(launcher, op, node);
  const Array<float> by_tap = weights_by_tap(launcher, op, node);
  const int row = round_up(op.filters, kPack);
  const ViewOn<Launcher> gradient = node.gradient;
  launcher.fill_packs(
      node.target(), node.accumulate, DUSKDET_KERNEL(Coord coord) {
        Pack sum{};
        for (int u = 0; u < window.y.size; ++u) {
          const int y = reader_of(window.y, coord.y, u);
          for (int v = 0; v < window.x.size && y >= 0; ++v) {
            const int x = reader_of(window.x, coord.x, v);
            if (!gradient.contains(y, x)) continue;
            sum = sum + gradient.pack(gradient.pixel(coord.n, y, x), coord.c) *
                            by_tap.pack((u * window.x.size + v) * row + coord.c);
          }
        }
        return sum;
      });
}

// One sum for each of kColumns adjacent taps, from `first_column`, in every row of the window. A term is a
// strip of kStrip outputs, whose windows share their loads. That needs adjacent taps and a stride known to
// the compiler; with kStride 0 they may be any.
template <int kColumns, int kStride, int kStrip, class Launcher>
void add_depthwise_columns(Launcher& launcher, const Convolution& op, const BackwardWeights& node,
                           int first_column) {
  const ViewOn<Launcher> in = node.inputs[0], gradient = node.gradient;
  const Array<float> weight_gradients{node.parameters.gradient(op.weights)};
  const Window window = op.window;
  const Shape out = gradient.shape;
  const int strips = ceil_div(out.w, kStrip);
  // Each row of the window is summed apart, as an "image" that holds the rows of the whole batch.
  launcher.template sum<kColumns>(
      {window.y.size, out.c, out.n * out.h, strips}, SumOver::kImage,
      DUSKDET_KERNEL(Coord coord, Pack * sums) {
        const int n = coord.y / out.h, y = window.y.source(coord.y % out.h, coord.n), x = coord.x * kStrip;
        if (!in.contains(y, 0)) return;
        const int out_row = coord.y * out.w, in_row = in.pixel(n, y, 0);
        const int left = window.x.source(x, first_column), step = kStride ? 1 : window.x.dilation;
        Pack own[kStrip];
        DUSKDET_UNROLLED
        for (int i = 0; i < kStrip; ++i) own[i] = pack_or_zeros(gradient, out_row, x + i, coord.c);
        DUSKDET_UNROLLED
        for (int column = 0; column < (kStrip - 1) * kStride + kColumns; ++column) {
          const Pack value = pack_or_zeros(in, in_row, left + column * step, coord.c);
          DUSKDET_UNROLLED
          for (int i = 0; i < kStrip; ++i) {
            const int tap = column - i * kStride;
            if (tap >= 0 && tap < kColumns) sums[tap] = sums[tap] + own[i] * value;
          }
        }
      },
      DUSKDET_KERNEL(int u, int c, const double* sums) {
        float* const row = &weight_gradients[c * window.taps() + u * window.x.size];
        for (int i = 0; i < kColumns && first_column + i < window.x.size; ++i)
          row[first_column + i] += static_cast<float>(sums[i]);
      });
}

template <class Launcher>
void add_depthwise_weight_gradient(Launcher& launcher, const Convolution& op, const BackwardWeights& node) {
  const Axis& x = op.window.x;
  if (has_taps(x, 3, 1)) return add_depthwise_columns<3, 1, 5>(launcher, op, node, 0);
  if (has_taps(x, 5, 1)) return add_depthwise_columns<5, 1, 5>(launcher, op, node, 0);
  if (has_taps(x, 3, 2)) return add_depthwise_columns<3, 2, 3>(launcher, op, node, 0);
  if (has_taps(x, 5, 2)) return add_depthwise_columns<5, 2, 3>(launcher, op, node, 0);
  constexpr int kColumns = 4;
  for (int first = 0; first < x.size; first += kColumns)
    add_depthwise_columns<kColumns, 0, 1>(launcher, op, node, first);
}

}  // namespace duskdet::training
