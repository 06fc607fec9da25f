// The vector type of the instruction set that this file is being compiled for.
//
// The linker keeps one copy of each inline function, whichever instruction set it was compiled for. So code
// in simd/ stays inside its own namespace and calls no inline function from outside it, not even std::min,
// unless that is DUSKDET_ALWAYS_INLINE.
// tests/cpp/run checks the object files for this.
#pragma once

#include <cstddef>
#include <cstdint>

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define DUSKDET_SANITIZED
#endif
#endif

// Register tiles are arrays, which stay in registers only if every loop over them is unrolled. With a
// sanitizer's checks in every copy, that would take minutes to compile.
#if defined(DUSKDET_SANITIZED) || defined(__SANITIZE_ADDRESS__)
#define DUSKDET_UNROLL
#define DUSKDET_INLINE inline
#else
#define DUSKDET_UNROLL _Pragma("GCC unroll 32")
#define DUSKDET_INLINE [[gnu::always_inline]] inline
#endif

namespace duskdet::cpu::DUSKDET_ISA {

#if defined(__AVX512F__)
inline constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
inline constexpr int kLanes = 8, kRegisters = 16;
#elif defined(DUSKDET_NEON)
inline constexpr int kLanes = 4, kRegisters = 32;
#else
inline constexpr int kLanes = 4, kRegisters = 16;
#endif

using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));
using Bits = std::uint32_t __attribute__((vector_size(sizeof(Vector))));
// Clang ignores a lower alignment in an alias declaration.
typedef float UnalignedVector __attribute__((vector_size(sizeof(Vector)), aligned(alignof(float))));

DUSKDET_INLINE Vector load(const float* source) { return *reinterpret_cast<const UnalignedVector*>(source); }
DUSKDET_INLINE void store(float* target, Vector value) {
  *reinterpret_cast<UnalignedVector*>(target) = value;
}
DUSKDET_INLINE Vector broadcast(float value) { return value - Vector{}; }

// Steps a pointer in a way that the compiler cannot see through. It would otherwise work out every address of
// an unrolled loop ahead of time, and spill them all.
template <class T>
DUSKDET_INLINE void advance(T*& pointer, std::ptrdiff_t count) {
  pointer += count;
  asm volatile("" : "+r"(pointer));
}

// If either is NaN, these give `b`.
template <class T>
DUSKDET_INLINE T min(T a, T b) {
  return a < b ? a : b;
}
template <class T>
DUSKDET_INLINE T max(T a, T b) {
  return a > b ? a : b;
}

// Cuts `count` items into the fewest tiles of at most `max_size`, as evenly as can be: first `larger` tiles
// of `size` items, then `smaller` tiles of one fewer.
struct EvenTiles {
  int size, larger, smaller;

  DUSKDET_INLINE EvenTiles(int count, int max_size) {
    const int tiles = (count + max_size - 1) / max_size;
    size = tiles >= max_size ? max_size : (count + tiles - 1) / tiles;
    smaller = tiles * size - count;
    larger = tiles - smaller;
  }
};

}  // namespace duskdet::cpu::DUSKDET_ISA
