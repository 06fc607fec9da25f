// Depthwise convolution: a register tile is a run of pixels, one vector of channels deep.
#include <utility>

#include "cpu/simd/activation.h"
#include "cpu/simd/kernels.h"

namespace duskdet::cpu::DUSKDET_ISA {
namespace {

constexpr int kTilePixels = 10;
constexpr int kAnyWidth = 0;

// Adds one row of taps. Each input is loaded once, for all the outputs that it reaches.
template <int kPixels, int kWidth, int kStride>
DUSKDET_INLINE void add_taps(Vector (&sums)[kPixels], const float* input, std::ptrdiff_t stride,
                             const float* weights, const Axis& axis) {
  if constexpr (kWidth == kAnyWidth) {
    for (int tap = 0; tap < axis.size; ++tap, input += axis.dilation * stride) {
      const Vector weight = load(weights + tap * kLanes);
      DUSKDET_UNROLL for (int x = 0; x < kPixels; ++x) sums[x] +=
          weight * load(input + x * axis.stride * stride);
    }
  } else {
    Vector taps[kWidth];
    DUSKDET_UNROLL for (int tap = 0; tap < kWidth; ++tap) taps[tap] = load(weights + tap * kLanes);
    DUSKDET_UNROLL for (int i = 0; i < (kPixels - 1) * kStride + kWidth; ++i, input += stride) {
      const Vector value = load(input);
      DUSKDET_UNROLL for (int tap = 0; tap < kWidth; ++tap) {
        if (i >= tap && (i - tap) % kStride == 0 && (i - tap) / kStride < kPixels) {
          sums[(i - tap) / kStride] += taps[tap] * value;
        }
      }
    }
  }
}

template <int kPixels, int kWidth, int kStride>
void convolve_tile(const DepthwiseRow& call, int first, Rectifier rectifier) {
  const Axis axis = call.window.x;
  const int height = call.window.y.size;
  const std::ptrdiff_t input_stride = call.input.stride, output_stride = call.output.stride;
  const float* const input = call.input.data + first * axis.stride * input_stride;
  const float* weights = call.weights;
  for (int c = 0; c < call.channels; c += kLanes) {
    Vector sums[kPixels];
    const Vector bias = call.bias ? load(call.bias + c) : Vector{};
    DUSKDET_UNROLL for (int x = 0; x < kPixels; ++x) sums[x] = bias;
    int row = 0;
    do {
      add_taps<kPixels, kWidth, kStride>(sums, input + call.row_offsets[row] + c, input_stride, weights,
                                         axis);
      weights += axis.size * kLanes;
    } while (++row < height);
    float* output = call.output.data + first * output_stride + c;
    DUSKDET_UNROLL for (int x = 0; x < kPixels; ++x, output += output_stride)
        store(output, rectifier(sums[x]));
  }
}

template <int kWidth, int kStride>
void convolve_row(const DepthwiseRow& call, Rectifier rectifier) {
  constexpr int kHalf = kTilePixels / 2;
  int x = 0;
  for (; x + kTilePixels <= call.pixels; x += kTilePixels)
    convolve_tile<kTilePixels, kWidth, kStride>(call, x, rectifier);
  // A last tile may overlap the one before it.
  for (; x + 1 < call.pixels && call.pixels >= kHalf; x += kHalf) {
    convolve_tile<kHalf, kWidth, kStride>(call, min(x, call.pixels - kHalf), rectifier);
  }
  for (; x < call.pixels; ++x) convolve_tile<1, kAnyWidth, 0>(call, x, rectifier);
}

}  // namespace

void depthwise(const DepthwiseRow& call) {
  const bool in_registers = fits_in_registers(call.epilogue) && !call.epilogue.residual.data;
  const Rectifier rectifier = rectifier_of(in_registers ? call.epilogue.activation : Activation::kLinear);
  const auto is = [&x = call.window.x](int size, int stride) {
    return x.size == size && x.stride == stride && x.dilation == 1;
  };
  const auto convolve = is(3, 1)   ? convolve_row<3, 1>
                        : is(3, 2) ? convolve_row<3, 2>
                        : is(5, 1) ? convolve_row<5, 1>
                                   : convolve_row<kAnyWidth, 0>;
  convolve(call, rectifier);
  if (!in_registers) {
    element_wise(
        {call.pixels, call.channels, {call.output.data, call.output.stride}, call.output, call.epilogue});
  }
}

}  // namespace duskdet::cpu::DUSKDET_ISA
