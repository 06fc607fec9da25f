#pragma once

#include "device/values.cuh"

namespace duskdet::cuda {

// Notices values that are not finite in fp16, at one instruction per pair. The check cannot wait for the end
// of the network: a ReLU or a max pool turns an infinity back into a plausible number. Wider types need none.
template <class T>
class OverflowWatch {
 public:
  __device__ __forceinline__ void see(std::uint32_t pair) {
    // Zero times a finite value is zero; times any other it is NaN, which then stays.
    if constexpr (std::is_same_v<T, Half>) {
      nan_probe_ = __hfma2(reinterpret_cast<const __half2&>(pair), __half2_raw{0, 0}, nan_probe_);
    }
  }

  __device__ __forceinline__ void see(uint4 run) {
    see(run.x);
    see(run.y);
    see(run.z);
    see(run.w);
  }

  __device__ __forceinline__ void report(DevicePointer<int> overflow) const {
    if constexpr (std::is_same_v<T, Half>) {
      if (!__hbeq2(nan_probe_, nan_probe_) && overflow) overflow[0] = 1;
    }
  }

 private:
  __half2 nan_probe_ = __half2_raw{0, 0};
};

// Zeroes the values of a run from `count` on. Padding channels hold anything.
__device__ __forceinline__ void keep_first(Run& run, int count) {
#pragma unroll
  for (int i = 1; i < kChannelRun; ++i) run[i] = i < count ? run[i] : 0;
}

}  // namespace duskdet::cuda
