// What the weight gradients of convolutions need besides the matrix product.
#include "cpu/simd/kernels.h"
#include "cpu/simd/small_product.h"

namespace duskdet::cpu::DUSKDET_ISA {
namespace {

constexpr FactoredMatrix kGradientToPoints =
    factor(transposed(winograd_axis(WinogradScheme::kFour, 4).output));
constexpr FactoredMatrix kPointsToTaps = factor(transposed(winograd_axis(WinogradScheme::kFour, 4).weights));

// Down the columns, and then along the rows.
template <const FactoredMatrix& kMatrix, bool kIsWhole>
DUSKDET_INLINE void transform_vectors(const TileTransform call) {
  for (int c = 0; c < call.channels; c += kLanes) {
    Vector half[kMatrix.rows][kMatrix.columns];
    const float* column = call.source.data + c;
    DUSKDET_UNROLL for (int x = 0; x < kMatrix.columns; ++x, advance(column, call.source.column_stride)) {
      multiply<kMatrix>(
          [&](int y) {
            const bool exists = kIsWhole || (y < call.size.height && x < call.size.width);
            return exists ? load(column + y * call.source.row_stride) : Vector{};
          },
          [&](int y, Vector value) { half[y][x] = value; });
    }
    float* row = call.target.data + c;
    DUSKDET_UNROLL for (int y = 0; y < kMatrix.rows; ++y, advance(row, call.target.row_stride)) {
      multiply<kMatrix>([&](int x) { return half[y][x]; },
                        [&](int x, Vector value) { store(row + x * call.target.column_stride, value); });
    }
  }
}

template <int kVectors>
DUSKDET_INLINE void add_tap_products(const DepthwiseGradientRow& call, int c) {
  const Axis axis = call.x;
  const std::ptrdiff_t input_step = axis.stride * call.input.stride, gradient_step = call.gradient.stride;
  for (int tap = 0; tap < axis.size; ++tap) {
    // The outputs from `first` to `last` have this tap inside the map.
    const int offset = tap * axis.dilation - axis.pad_before;
    int first = 0, last = call.pixels - 1;
    while (first * axis.stride + offset < 0) ++first;
    while (last * axis.stride + offset >= call.input_pixels) --last;
    if (first > last) continue;
    float* const place = call.sums.data + tap * call.sums.stride + c;
    const float* input = call.input.data + first * input_step + offset * call.input.stride + c;
    const float* gradient = call.gradient.data + first * gradient_step + c;
    Vector sums[kVectors] = {};
    for (int x = first; x <= last; ++x, input += input_step, gradient += gradient_step) {
      DUSKDET_UNROLL for (int j = 0; j < kVectors; ++j) sums[j] +=
          load(input + j * kLanes) * load(gradient + j * kLanes);
    }
    DUSKDET_UNROLL for (int j = 0; j < kVectors; ++j)
        store(place + j * kLanes, load(place + j * kLanes) + sums[j]);
  }
}

}  // namespace

void gradient_to_points(const TileTransform& call) {
  const bool is_whole = call.size.width == 4 && call.size.height == 4;
  is_whole ? transform_vectors<kGradientToPoints, true>(call)
           : transform_vectors<kGradientToPoints, false>(call);
}

void points_to_taps(const TileTransform& call) { transform_vectors<kPointsToTaps, true>(call); }

void depthwise_weight_gradient(const DepthwiseGradientRow& call) {
  constexpr int kVectors = 4, kBlock = kVectors * kLanes;
  const int share = call.prefetch.count / max(call.channels / kBlock, 1) + 1;
  int c = 0, prefetched = 0;
  for (; c + kBlock - kLanes < call.channels; c += kBlock) {
    for (const int stop = min(prefetched + share, call.prefetch.count); prefetched < stop; ++prefetched)
      __builtin_prefetch(call.prefetch.lines[prefetched].address, 0, 2);
    add_tap_products<kVectors>(call, c);
  }
  for (; c + kLanes < call.channels; c += 2 * kLanes) add_tap_products<2>(call, c);
  if (c < call.channels) add_tap_products<1>(call, c);
}

}  // namespace duskdet::cpu::DUSKDET_ISA
