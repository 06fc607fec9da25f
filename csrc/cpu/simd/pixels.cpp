// The kernels that only stream pixels: activations, sums, products and max pooling.
#include <type_traits>

#include "cpu/simd/activation.h"
#include "cpu/simd/bf16.h"
#include "cpu/simd/kernels.h"

namespace duskdet::cpu::DUSKDET_ISA {
namespace {

// output = combine(input, other), on so many pixels at a time. Returns the first that is left over.
template <int kPixels, class Combine>
DUSKDET_INLINE int transform_from(int pixel, const ElementWise& call, Rows<const float> input,
                                  Rows<const float> other, const Combine& combine) {
  const Rows<float> output = call.output;
  const int pixels = call.pixels, channels = call.channels;
  for (; pixel + kPixels <= pixels; pixel += kPixels) {
    const float *first = input.data + pixel * input.stride, *second = other.data + pixel * other.stride;
    float* target = output.data + pixel * output.stride;
    for (int c = 0; c < channels; c += kLanes) {
      Vector results[kPixels];
      DUSKDET_UNROLL for (int i = 0; i < kPixels; ++i) results[i] =
          combine(load(first + i * input.stride + c), load(second + i * other.stride + c));
      DUSKDET_UNROLL for (int i = 0; i < kPixels; ++i) store(target + i * output.stride + c, results[i]);
    }
  }
  return pixel;
}

template <int kPixels = 1, class Combine>
DUSKDET_INLINE void transform(const ElementWise& call, Rows<const float> input, Rows<const float> other,
                              const Combine& combine) {
  const int rest = transform_from<kPixels>(0, call, input, other, combine);
  if (kPixels > 1) transform_from<1>(rest, call, input, other, combine);
}

// An exponential is a long chain of steps, so several are computed side by side.
template <class Function>
constexpr int kSideBySide = std::is_same_v<Function, Mish> || std::is_same_v<Function, Swish> ? 6 : 1;

void activate(const ElementWise& call, Activation activation, Rows<const float> input,
              Rows<const float> residual) {
  with_activation(activation, [&](auto function) {
    if (residual.data) {
      transform<kSideBySide<decltype(function)>>(call, input, residual,
                                                 [=](Vector x, Vector r) { return function(x) + r; });
    } else {
      transform<kSideBySide<decltype(function)>>(call, input, input,
                                                 [=](Vector x, Vector) { return function(x); });
    }
  });
}

void pool_two_by_two(const PoolRow& call) {
  const std::ptrdiff_t stride = call.input.stride;
  for (int x = 0; x < call.pixels; ++x) {
    const float* upper = call.input.data + call.row_offsets[0] + x * call.x.stride * stride;
    const float* lower = call.input.data + call.row_offsets[1] + x * call.x.stride * stride;
    float* output = call.output.data + x * call.output.stride;
    for (int c = 0; c < call.channels; c += kLanes) {
      store(output + c, max(max(load(upper + c), load(upper + stride + c)),
                            max(load(lower + c), load(lower + stride + c))));
    }
  }
}

}  // namespace

void element_wise(const ElementWise& call) {
  const Rows<const float> result{call.output.data, call.output.stride};
  if (call.factors.data) transform(call, call.input, call.factors, [](Vector x, Vector y) { return x * y; });
  activate(call, call.epilogue.activation, call.factors.data ? result : call.input, call.epilogue.residual);
  if (call.epilogue.final_activation != Activation::kLinear)
    activate(call, call.epilogue.final_activation, result, {});
}

void round_to_pairs(Rows<const float> source, Rows<float> target, int pixels, int channels, int depth) {
  const int whole = channels / kLanes * kLanes;
  for (int i = 0; i < pixels; ++i, source.data += source.stride, target.data += target.stride) {
    auto* pairs = reinterpret_cast<HalfVector*>(target.data);
    for (int c = 0; c < whole; c += kLanes) *pairs++ = round_to_bf16(load(source.data + c));
    for (int c = whole; c < 2 * depth; c += kLanes) {
      *pairs++ = c < channels ? round_first_to_bf16(load(source.data + c), channels - c) : HalfVector{};
    }
  }
}

// Down the window's rows first and then along them, so the cost grows with its side and not its area.
void max_pool(const PoolRow& call) {
  const Axis axis = call.x;
  const bool inside =
      axis.pad_before == 0 && (call.pixels - 1) * axis.stride + axis.size <= call.input_pixels;
  if (call.rows == 2 && axis.size == 2 && inside) return pool_two_by_two(call);
  const Vector lowest = broadcast(-__builtin_inff());
  for (int c = 0; c < call.channels; c += kLanes) {
    for (int x = 0; x < call.input_pixels; ++x) {
      const float* column = call.input.data + x * call.input.stride + c;
      Vector largest = lowest;
      for (int row = 0; row < call.rows; ++row) largest = max(load(column + call.row_offsets[row]), largest);
      store(call.scratch + x * kLanes, largest);
    }
    for (int x = 0; x < call.pixels; ++x) {
      const int first = x * axis.stride - axis.pad_before, end = min(first + axis.size, call.input_pixels);
      Vector largest = lowest;
      for (int i = max(first, 0); i < end; ++i) largest = max(load(call.scratch + i * kLanes), largest);
      store(call.output.data + x * call.output.stride + c, largest);
    }
  }
}

}  // namespace duskdet::cpu::DUSKDET_ISA
