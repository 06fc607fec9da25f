#pragma once

// Marks a function that is written once for the host and the device. The second form is for a long one that
// is better called than copied. The third is never emitted as a function, so the code of every instruction
// set may use it.
#ifdef __CUDACC__
#define DUSKDET_PORTABLE __host__ __device__ __forceinline__
#define DUSKDET_PORTABLE_CALL __host__ __device__ __noinline__
#define DUSKDET_ALWAYS_INLINE DUSKDET_PORTABLE
#else
#define DUSKDET_PORTABLE inline
#define DUSKDET_PORTABLE_CALL [[gnu::noinline]]
#define DUSKDET_ALWAYS_INLINE [[gnu::always_inline]] inline
#endif

namespace duskdet {

template <class Integer>
DUSKDET_PORTABLE constexpr Integer ceil_div(Integer value, Integer divisor) {
  return (value + divisor - 1) / divisor;
}

template <class Integer>
DUSKDET_PORTABLE constexpr Integer round_up(Integer value, Integer multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace duskdet
