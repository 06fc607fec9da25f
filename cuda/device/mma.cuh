// Tensor-core instructions that one warp issues, and the copies that feed them. Compute capability 7.5 and
// up.
#pragma once

#include <concepts>

#include "device/values.cuh"

namespace duskdet::cuda {

__device__ __forceinline__ std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

// Four 8x8 matrices of 16-bit values. Lane i gives the address of row i % 8 of matrix i / 8.
__device__ __forceinline__ uint4 load_matrices(std::uint32_t row) {
  uint4 result;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(result.x), "=r"(result.y), "=r"(result.z), "=r"(result.w)
               : "r"(row)
               : "memory");
  return result;
}

// The same, with each matrix transposed.
__device__ __forceinline__ uint4 load_transposed(const void* row) {
  uint4 result;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(result.x), "=r"(result.y), "=r"(result.z), "=r"(result.w)
               : "r"(shared_address(row))
               : "memory");
  return result;
}

// sums (16x8) += a (16x8) b (8x8), in the register order of mma.m16n8k8. `sums` points at four floats.
template <class T>
__device__ __forceinline__ void multiply_add_shallow(float* sums, uint2 a, std::uint32_t b) {
#define DUSKDET_MMA(type)                                          \
  asm("mma.sync.aligned.m16n8k8.row.col.f32." type "." type        \
      ".f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"   \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
      : "r"(a.x), "r"(a.y), "r"(b))
  if constexpr (std::is_same_v<T, Half>) {
    DUSKDET_MMA("f16");
  } else {
#if __CUDA_ARCH__ >= 800  // Turing has no bf16, which the host refuses: see Features.
    DUSKDET_MMA("bf16");
#endif
  }
#undef DUSKDET_MMA
}

// sums (16x8) += a (16x16) b (16x8), in the register order of mma.m16n8k16. `sums` points at four floats.
template <class T>
__device__ __forceinline__ void multiply_add(float* sums, uint4 a, uint2 b) {
#if __CUDA_ARCH__ >= 800
#define DUSKDET_MMA(type)                                                    \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))
  if constexpr (std::is_same_v<T, Half>) {
    DUSKDET_MMA("f16");
  } else {
    DUSKDET_MMA("bf16");
  }
#undef DUSKDET_MMA
#else
  multiply_add_shallow<T>(sums, {a.x, a.y}, b.x);
  multiply_add_shallow<T>(sums, {a.z, a.w}, b.y);
#endif
}

// The same for unsigned bytes in `a` and signed ones in `b`, which are twice as many.
template <std::same_as<Byte>>
__device__ __forceinline__ void multiply_add(int* sums, uint4 a, uint2 b) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#else
  const auto quarter = [](int* pair, std::uint32_t rows, std::uint32_t columns) {
    asm("mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+r"(pair[0]), "+r"(pair[1])
        : "r"(rows), "r"(columns));
  };
  quarter(sums, a.x, b.x);
  quarter(sums + 2, a.y, b.x);
  quarter(sums, a.z, b.y);
  quarter(sums + 2, a.w, b.y);
#endif
}

// Whether the code being compiled has tensor cores for T. A kernel returns at once if not, and so costs
// nothing.
template <class T>
inline constexpr bool kHasTensorCores =
#if __CUDA_ARCH__ >= 800
    true;
#else
    !std::is_same_v<T, Bfloat>;
#endif

// Zeroes the 16-bit values of a run from `count` on.
__device__ __forceinline__ uint4 keep_first(uint4 run, int count) {
  const auto mask = [&](int first) { return count > first + 1 ? ~0u : count > first ? 0xffffu : 0u; };
  return {run.x & mask(0), run.y & mask(2), run.z & mask(4), run.w & mask(6)};
}

// The value of the lane that has this one's place in another group of four lanes. With the mask that only PTX
// offers, a constant `quad` needs no register.
__device__ __forceinline__ float shuffle_from_quad(float value, int quad) {
  asm volatile("shfl.sync.idx.b32 %0, %0, %1, 0x31f, 0xffffffff;" : "+f"(value) : "r"(4 * quad));
  return value;
}

// These never branch, so the work around them can mingle.
__device__ __forceinline__ void load_if(bool wanted, const void* source, uint2& bits) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.v2.b32 {%0, %1}, [%3]; }"
               : "+r"(bits.x), "+r"(bits.y)
               : "r"(int{wanted}), "l"(__cvta_generic_to_global(source)));
}
__device__ __forceinline__ void store_if(bool wanted, void* target, uint2 bits) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v2.b32 [%1], {%2, %3}; }" ::"r"(int{wanted}),
      "l"(__cvta_generic_to_global(target)), "r"(bits.x), "r"(bits.y));
}
__device__ __forceinline__ void store_if(bool wanted, void* target, uint4 bits) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5}; }" ::"r"(
                   int{wanted}),
               "l"(__cvta_generic_to_global(target)), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w));
}

__device__ __forceinline__ void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Whether the code being compiled has cp.async.
inline constexpr bool kHasAsyncCopies =
#if __CUDA_ARCH__ >= 800
    true;
#else
    false;
#endif

// Copies a run of 16-bit values from global to shared memory, in the background. The values from `count` on
// arrive as zeros. At a count of 0 nothing is read, so any source will do. The copy is complete after `land`,
// `end_batch` and `wait_for_batches`.
template <bool kAsync = kHasAsyncCopies>
class RunCopy {
 public:
  __device__ __forceinline__ void start(std::uint32_t target, const void* source, int count,
                                        bool wanted = true) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.cg.shared.global [%0], [%1], 16, %2; }" ::"r"(
            target),
        "l"(__cvta_generic_to_global(source)), "r"(2 * count), "r"(int{wanted})
        : "memory");
  }
  __device__ __forceinline__ void land() {}
  __device__ __forceinline__ static void end_batch() { asm volatile("cp.async.commit_group;" ::: "memory"); }
  template <int kLeftInFlight>
  __device__ __forceinline__ static void wait_for_batches() {
    asm volatile("cp.async.wait_group %0;" ::"n"(kLeftInFlight) : "memory");
  }
};

// Without cp.async, the run travels through registers.
template <>
class RunCopy<false> {
 public:
  __device__ __forceinline__ void start(std::uint32_t target, const void* source, int count,
                                        bool wanted = true) {
    target_ = target, count_ = count, wanted_ = wanted;
    run_ = {};
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.cg.v4.b32 {%0, %1, %2, %3}, [%4]; }"
                 : "+r"(run_.x), "+r"(run_.y), "+r"(run_.z), "+r"(run_.w)
                 : "l"(__cvta_generic_to_global(source)), "r"(wanted ? count : 0)
                 : "memory");
  }
  __device__ __forceinline__ void land() {
    store(count_ % kChannelRun == 0 ? run_ : keep_first(run_, count_));
  }
  // The same without a branch, for a copy whose count was either this or 0.
  __device__ __forceinline__ void land(int count) { store(keep_first(run_, count)); }
  __device__ __forceinline__ static void end_batch() {}
  template <int kLeftInFlight>
  __device__ __forceinline__ static void wait_for_batches() {}

 private:
  __device__ __forceinline__ void store(uint4 run) const {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %5, 0; @p st.shared.v4.b32 [%4], {%0, %1, %2, %3}; }" ::"r"(run.x),
        "r"(run.y), "r"(run.z), "r"(run.w), "r"(target_), "r"(int{wanted_})
        : "memory");
  }

  std::uint32_t target_;
  int count_;
  bool wanted_;
  uint4 run_;
};

}  // namespace duskdet::cuda
