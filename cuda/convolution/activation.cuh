// The activations of an epilogue. In a narrow layer, their instructions are a large part of the time.
#pragma once

#include <type_traits>

#include "convolution/fused_activation.h"

namespace duskdet::cuda {

// For the formulas of math/activation.h: one instruction each, good to about 1e-7.
struct FastMath {
  DUSKDET_PORTABLE static float exp(float x) { return exp2(x * 1.44269504f); }
  DUSKDET_PORTABLE static float exp2(float x) {
#ifdef __CUDA_ARCH__
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
#endif
    return x;
  }
  DUSKDET_PORTABLE static float divide(float a, float b) {
#ifdef __CUDA_ARCH__
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(b));
#endif
    return a * b;
  }
};

// In three instructions instead of five. On a Hopper it was measured to be off by at most 1e-5. PTX promises
// less: about what rounding x to fp16 costs.
__device__ __forceinline__ float swish_by_tanh(float x) {
  const float half = x / 2;
  float tanh;
  asm("tanh.approx.f32 %0, %1;" : "=f"(tanh) : "f"(half));
  return fmaf(half, tanh, half);
}

// For results that will be stored as T.
template <class T, int kCount>
__device__ __forceinline__ void activate(const FusedActivation& fused, float (&values)[kCount]) {
  constexpr bool kIsFp32 = std::is_same_v<T, float>;
  const auto replace_each = [&](const auto& function) {
#pragma unroll
    for (float& x : values) x = function(x);
  };
  // Not one chain of tests, which the assembler would turn into a slow indirect jump.
  if (!fused.is_exponential()) {
    if (fused.kind == FusedActivation::kRelu6)
      return replace_each([](float x) { return fminf(fmaxf(x, 0), 6); });
    replace_each([&](float x) { return fmaxf(x, fused.slope * x); });
  } else if (fused.kind == FusedActivation::kMish) {
    replace_each([](float x) { return mish_in_fewer_steps<FastMath>(x); });
  } else if (fused.kind == FusedActivation::kSwish) {
    replace_each([](float x) { return kIsFp32 ? times_logistic<FastMath>(x, x) : swish_by_tanh(x); });
  } else {
    replace_each([](float x) { return times_logistic<FastMath>(1.f, x); });
  }
}

}  // namespace duskdet::cuda
