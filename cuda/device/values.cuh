// What kernels share: value types, runs of channels, and the order of dependent kernels.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <stdexcept>
#include <type_traits>

#include "device/pointer.h"

namespace duskdet::cuda {

using Half = __half;
using Bfloat = __nv_bfloat16;
using Byte = std::uint8_t;

// What tensor cores add products of T up in.
template <class T>
using SumOf = std::conditional_t<std::is_same_v<T, Byte>, int, float>;

// These call body(T{}) with the C++ form of `type`.
template <class Body>
decltype(auto) with_16_bit_type(ElementType type, const Body& body) {
  switch (type) {
    case ElementType::kFp16: return body(Half{});
    case ElementType::kBf16: return body(Bfloat{});
    case ElementType::kFp32:
    case ElementType::kUint8: break;
  }
  throw std::logic_error("a kernel for 16-bit floats was given another type");
}

template <class Body>
decltype(auto) with_element_type(ElementType type, const Body& body) {
  return type == ElementType::kFp32 ? body(float{}) : with_16_bit_type(type, body);
}

// For kernels that only select values, and so can take quantised ones.
template <class Body>
decltype(auto) with_stored_type(ElementType type, const Body& body) {
  return type == ElementType::kUint8 ? body(Byte{}) : with_element_type(type, body);
}

// Lets the next kernels start. They set themselves up, and then wait for this one to end.
__device__ __forceinline__ void release_successors() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Returns once the earlier kernels have ended and their writes can be seen. See Grid::starts_early.
__device__ __forceinline__ void wait_for_predecessors() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Two 16-bit values in one register.
template <class T>
__device__ __forceinline__ std::uint32_t pack_pair(float low, float high) {
  if constexpr (std::is_same_v<T, Half>) {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const std::uint32_t&>(pair);
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const std::uint32_t&>(pair);
  }
}

template <class T>
__device__ __forceinline__ float2 unpack_pair(std::uint32_t bits) {
  if constexpr (std::is_same_v<T, Half>) {
    return __half22float2(reinterpret_cast<const __half2&>(bits));
  } else {
    return {__uint_as_float(bits << 16), __uint_as_float(bits & 0xffff0000u)};
  }
}

// Consecutive channels of one pixel, widened for arithmetic.
struct Run {
  float values[kChannelRun];

  __device__ __forceinline__ float& operator[](int i) { return values[i]; }
  __device__ __forceinline__ float operator[](int i) const { return values[i]; }
};

template <class T>
__device__ __forceinline__ Run unpack_run(uint4 bits) {
  const float2 a = unpack_pair<T>(bits.x), b = unpack_pair<T>(bits.y), c = unpack_pair<T>(bits.z),
               d = unpack_pair<T>(bits.w);
  return {{a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}};
}

template <class T>
__device__ __forceinline__ uint4 pack_run(const Run& run) {
  return {pack_pair<T>(run[0], run[1]), pack_pair<T>(run[2], run[3]), pack_pair<T>(run[4], run[5]),
          pack_pair<T>(run[6], run[7])};
}

// The last byte of 2^23 + n is n, so a byte becomes a float without the slow unit for conversions.
__device__ __forceinline__ Run unpack_bytes(uint2 bits, float zero_point = 0) {
  constexpr float kCarrier = 1 << 23;
  Run run;
#pragma unroll
  for (int i = 0; i < kChannelRun; ++i) {
    const unsigned carrier = __byte_perm(i < 4 ? bits.x : bits.y, __float_as_uint(kCarrier), 0x7650 + i % 4);
    run[i] = __uint_as_float(carrier) - (kCarrier + zero_point);
  }
  return run;
}

// Rounds to the nearest byte, and saturates.
__device__ __forceinline__ uint2 pack_bytes(const Run& run) {
  const auto prepend = [&](int i, std::uint32_t later) {
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;"
        : "+r"(later)
        : "r"(__float2int_rn(run[i + 1])), "r"(__float2int_rn(run[i])));
    return later;
  };
  return {prepend(0, prepend(2, 0)), prepend(4, prepend(6, 0))};
}

// From values to the steps of a quantised type.
struct Quantizer {
  float inverse_scale, zero_point;

  explicit Quantizer(ValueType type)
      : inverse_scale(1 / type.scale), zero_point(static_cast<float>(type.zero_point)) {}

  __device__ __forceinline__ Run operator()(Run run) const {
#pragma unroll
    for (float& x : run.values) x = fmaf(x, inverse_scale, zero_point);
    return run;
  }
};

template <class T>
__device__ __forceinline__ Run load_run(const T* source) {
  if constexpr (std::is_same_v<T, float>) {
    const float4 a = reinterpret_cast<const float4*>(source)[0],
                 b = reinterpret_cast<const float4*>(source)[1];
    return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
  } else if constexpr (std::is_same_v<T, Byte>) {
    return unpack_bytes(*reinterpret_cast<const uint2*>(source));
  } else {
    return unpack_run<T>(*reinterpret_cast<const uint4*>(source));
  }
}

template <class T>
__device__ __forceinline__ void store_run(T* target, const Run& run) {
  if constexpr (std::is_same_v<T, float>) {
    reinterpret_cast<float4*>(target)[0] = {run[0], run[1], run[2], run[3]};
    reinterpret_cast<float4*>(target)[1] = {run[4], run[5], run[6], run[7]};
  } else if constexpr (std::is_same_v<T, Byte>) {
    *reinterpret_cast<uint2*>(target) = pack_bytes(run);
  } else {
    *reinterpret_cast<uint4*>(target) = pack_run<T>(run);
  }
}

// Divides numbers below 2^31 by a constant, with one multiplication.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int value) : value_(value) {
    while ((std::int64_t{1} << shift_) < value) ++shift_;
    multiplier_ = static_cast<std::uint32_t>((((std::uint64_t{1} << shift_) - value) << 32) / value + 1);
  }

  struct Result {
    int quotient, remainder;
  };

  DUSKDET_PORTABLE int value() const { return value_; }
  __device__ __forceinline__ Result divide(int number) const {
    const int quotient = static_cast<int>((__umulhi(number, multiplier_) + number) >> shift_);
    return {quotient, number - quotient * value_};
  }

 private:
  int value_ = 1;
  std::uint32_t multiplier_ = 1, shift_ = 0;
};

struct Position {
  int image, y, x;
};

// Finds a pixel from its number in a batch of maps.
struct Raster {
  Divisor width, height;

  Raster() = default;
  explicit Raster(Size size) : width(size.width), height(size.height) {}

  __device__ __forceinline__ Position locate(int pixel) const {
    const auto [row, x] = width.divide(pixel);
    const auto [image, y] = height.divide(row);
    return {image, y, x};
  }
};

}  // namespace duskdet::cuda
