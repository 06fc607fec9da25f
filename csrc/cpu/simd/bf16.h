// Pairs of bf16 values, each pair in the 32 bits of a float. Without AVX-512 the instructions are emulated,
// so that any machine can test the code around them.
#pragma once

#include "cpu/simd/vector.h"

namespace duskdet::cpu::DUSKDET_ISA {

typedef std::uint16_t HalfVector
    __attribute__((vector_size(sizeof(Vector) / 2), aligned(alignof(float)), may_alias));

#if defined(__AVX512F__)

// In assembly, so that the compiler needs no flag that would let it use them unasked.
DUSKDET_INLINE void add_pair_products(Vector& sum, Vector a, Vector b) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
}

DUSKDET_INLINE HalfVector round_to_bf16(Vector x) {
  HalfVector rounded;
  asm("vcvtneps2bf16 %1, %0" : "=v"(rounded) : "v"(x));
  return rounded;
}

#else

DUSKDET_INLINE void add_pair_products(Vector& sum, Vector a, Vector b) {
  const auto low = [](Vector pair) { return reinterpret_cast<Vector>(reinterpret_cast<Bits>(pair) << 16); };
  const auto high = [](Vector pair) {
    return reinterpret_cast<Vector>(reinterpret_cast<Bits>(pair) & 0xffff0000);
  };
  sum += high(a) * high(b);
  sum += low(a) * low(b);
}

DUSKDET_INLINE HalfVector round_to_bf16(Vector x) {
  const auto bits = reinterpret_cast<Bits>(x);
  return __builtin_convertvector((bits + 0x7fff + (bits >> 16 & 1)) >> 16, HalfVector);
}

#endif

// Rounds the first `count` lanes, and gives zeros for the others.
DUSKDET_INLINE HalfVector round_first_to_bf16(Vector x, int count) {
  Bits lane;
  DUSKDET_UNROLL for (int i = 0; i < kLanes; ++i) lane[i] = i;
  return round_to_bf16(lane < static_cast<std::uint32_t>(count) ? x : Vector{});
}

}  // namespace duskdet::cpu::DUSKDET_ISA
