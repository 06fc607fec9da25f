// Eight neighbouring channels of a pixel: a vector on a CPU, one or two wide accesses on a GPU. The few
// primitives have a form for each, and every formula that is built on them is written once.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/portable.h"

#if defined(__CUDA_ARCH__)
#define DUSKDET_UNROLLED _Pragma("unroll")
#define DUSKDET_ROLLED _Pragma("unroll 1")  // For a loop that is not worth its compile time.
#elif defined(__CUDACC__)
#define DUSKDET_UNROLLED
#define DUSKDET_ROLLED
#else
#define DUSKDET_UNROLLED _Pragma("GCC unroll 16")
#define DUSKDET_ROLLED
#endif

namespace duskdet {

inline constexpr int kPack = 8;

#ifdef __CUDACC__
inline namespace on_gpu {

template <class T>
struct alignas(kPack * sizeof(T)) PackOf {
  T lanes[kPack];
};

struct alignas(kPack * sizeof(float)) Pack {
  float lanes[kPack];

  Pack() = default;
  DUSKDET_PORTABLE Pack(float v) : lanes{v, v, v, v, v, v, v, v} {}
  DUSKDET_PORTABLE float operator[](int lane) const { return lanes[lane]; }
};

template <class Lane>
DUSKDET_PORTABLE Pack make_pack(const Lane& lane) {
  Pack pack;
  DUSKDET_UNROLLED
  for (int i = 0; i < kPack; ++i) pack.lanes[i] = lane(i);
  return pack;
}

#define DUSKDET_LANEWISE(expression) make_pack([&](int i) { return expression; })
#define DUSKDET_LANE(pack) pack[i]

template <class T>
DUSKDET_PORTABLE Pack load_pack(const T* address) {
  const PackOf<T> stored = *reinterpret_cast<const PackOf<T>*>(address);
  return DUSKDET_LANEWISE(static_cast<float>(stored.lanes[i]));
}

template <class T>
DUSKDET_PORTABLE void store_pack(T* address, const Pack& pack) {
  PackOf<T> stored;
  DUSKDET_UNROLLED
  for (int i = 0; i < kPack; ++i) stored.lanes[i] = static_cast<T>(pack[i]);
  *reinterpret_cast<PackOf<T>*>(address) = stored;
}

// One instruction for each lane, good to 2 units in the last place.
DUSKDET_PORTABLE Pack fast_exp(const Pack& exponent) {
  Pack x = exponent;
#ifdef __CUDA_ARCH__
  DUSKDET_UNROLLED
  for (float& lane : x.lanes) asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(lane) : "f"(lane * 1.44269504f));
#endif
  return x;
}

DUSKDET_PORTABLE Pack fast_reciprocal(const Pack& divisor) {
  Pack x = divisor;
#ifdef __CUDA_ARCH__
  DUSKDET_UNROLLED
  for (float& lane : x.lanes) asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(lane));
#endif
  return x;
}

#else
inline namespace on_cpu {

template <class T>
struct Lanes {
  typedef T Vector __attribute__((vector_size(kPack * sizeof(T))));
};

struct Pack {
  using Vector = Lanes<float>::Vector;
  Vector lanes;

  Pack() = default;
  Pack(float value) : lanes(value - Vector{}) {}
  explicit Pack(const Vector& vector) : lanes(vector) {}
  // With a copy constructor of its own, a pack is passed in the same way whatever the instruction set.
  Pack(const Pack& other) : lanes(other.lanes) {}
  Pack& operator=(const Pack& other) { return lanes = other.lanes, *this; }
  float operator[](int lane) const { return lanes[lane]; }
};

template <class Lane>
Pack make_pack(const Lane& lane) {
  return Pack(Pack::Vector{lane(0), lane(1), lane(2), lane(3), lane(4), lane(5), lane(6), lane(7)});
}

#define DUSKDET_LANEWISE(expression) Pack(expression)
#define DUSKDET_LANE(pack) pack.lanes

inline Pack load_pack(const float* address) { return Pack(*reinterpret_cast<const Pack::Vector*>(address)); }
inline void store_pack(float* address, const Pack& pack) {
  *reinterpret_cast<Pack::Vector*>(address) = pack.lanes;
}

inline Pack load_pack(const std::uint16_t* address) {
  const auto& narrow = *reinterpret_cast<const Lanes<std::uint16_t>::Vector*>(address);
  return Pack(__builtin_convertvector(__builtin_convertvector(narrow, Lanes<int>::Vector), Pack::Vector));
}

inline void store_pack(std::uint16_t* address, const Pack& pack) {
  using Narrow = Lanes<std::uint16_t>::Vector;
  *reinterpret_cast<Narrow*>(address) =
      __builtin_convertvector(__builtin_convertvector(pack.lanes, Lanes<int>::Vector), Narrow);
}

// Good to a few units in the last place, and held to the range of normal floats.
inline Pack fast_exp(const Pack& exponent) {
  using Bits = Lanes<std::uint32_t>::Vector;
  constexpr float kRounder = 0x1.8p23f;  // Adding it leaves a whole number in the lowest bits.
  Pack::Vector x = exponent.lanes;
  x = x < -80.f ? Pack(-80).lanes : x;
  x = x > 80.f ? Pack(80).lanes : x;
  const Pack::Vector shifted = x * 1.44269504f + kRounder, doublings = shifted - kRounder;
  const Pack::Vector r = x - doublings * 0.693359375f + doublings * 2.12194440e-4f;
  const Pack::Vector series =
      1.f + r * (1.f + r * (1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f))))));
  return Pack(series * reinterpret_cast<Pack::Vector>((reinterpret_cast<Bits>(shifted) + 127) << 23));
}

inline Pack fast_reciprocal(const Pack& x) { return Pack(1.f / x.lanes); }

inline Pack truncated(const Pack& x) {
  return Pack(__builtin_convertvector(__builtin_convertvector(x.lanes, Lanes<int>::Vector), Pack::Vector));
}
#endif

#define DUSKDET_OPERATOR(sign)                                        \
  DUSKDET_PORTABLE Pack operator sign(const Pack& a, const Pack& b) { \
    return DUSKDET_LANEWISE(DUSKDET_LANE(a) sign DUSKDET_LANE(b));    \
  }
DUSKDET_OPERATOR(+)
DUSKDET_OPERATOR(-)
DUSKDET_OPERATOR(*)
DUSKDET_OPERATOR(/)

// In each lane, a > b ? then : otherwise.
DUSKDET_PORTABLE Pack where_greater(const Pack& a, const Pack& b, const Pack& then, const Pack& otherwise) {
  return DUSKDET_LANEWISE(DUSKDET_LANE(a) > DUSKDET_LANE(b) ? DUSKDET_LANE(then) : DUSKDET_LANE(otherwise));
}

DUSKDET_PORTABLE Pack where_equal(const Pack& a, const Pack& b, const Pack& then, const Pack& otherwise) {
  return DUSKDET_LANEWISE(DUSKDET_LANE(a) == DUSKDET_LANE(b) ? DUSKDET_LANE(then) : DUSKDET_LANE(otherwise));
}

#undef DUSKDET_OPERATOR
#undef DUSKDET_LANE
#undef DUSKDET_LANEWISE

}  // namespace on_cpu

DUSKDET_PORTABLE Pack minimum(const Pack& x, const Pack& bound) { return where_greater(x, bound, bound, x); }
DUSKDET_PORTABLE Pack maximum(const Pack& x, const Pack& bound) { return where_greater(bound, x, bound, x); }

}  // namespace duskdet
