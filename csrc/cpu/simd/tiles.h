// Intel's eight tile registers, each of kLanes rows of up to kLanes words. Without AVX-512 they are emulated,
// so that any machine can test the code around them.
#pragma once

#include <type_traits>

#include "cpu/simd/typed_rows.h"

namespace duskdet::cpu::DUSKDET_ISA {

// Tiles 0 to 3 are the sums of a 2x2 block of tiles, 4 and 5 its halves of A, and 6 and 7 its halves of B.
// `depth` is the words in a row of A, and the rows of B. Strides count bytes. Sums of Integers are those of
// unsigned times signed bytes, and sums of Vector those of bf16.
#if defined(__AVX512F__)

class Tiles {
 public:
  // Another library on this thread may have set other shapes.
  DUSKDET_INLINE explicit Tiles(int depth) {
    const auto a_bytes = static_cast<std::uint16_t>(depth * kWordBytes);
    const auto b_rows = static_cast<std::uint8_t>(depth);
    const Shapes shapes{.row_bytes = {64, 64, 64, 64, a_bytes, a_bytes, 64, 64},
                        .rows = {16, 16, 16, 16, 16, 16, b_rows, b_rows}};
    asm volatile("ldtilecfg %0" : : "m"(shapes));
  }
  DUSKDET_INLINE ~Tiles() { asm volatile("tilerelease"); }

  template <int kTile>
  DUSKDET_INLINE void clear() {
    asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
  }

  template <int kTile>
  DUSKDET_INLINE void load(const void* data, std::ptrdiff_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(data), "r"(stride), "i"(kTile) : "memory");
  }

  // For data that would only push other data out of L1.
  template <int kTile>
  DUSKDET_INLINE void stream(const void* data, std::ptrdiff_t stride) {
    asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" : : "r"(data), "r"(stride), "i"(kTile) : "memory");
  }

  template <int kTile>
  DUSKDET_INLINE void store(void* data, std::ptrdiff_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(data), "r"(stride), "i"(kTile) : "memory");
  }

  template <class Sums, int kSums, int kA, int kB>
  DUSKDET_INLINE void add_product() {
    if constexpr (std::is_same_v<Sums, Vector>) {
      asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kA), "i"(kB));
    } else {
      asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kA), "i"(kB));
    }
  }

 private:
  struct alignas(64) Shapes {
    std::uint8_t palette = 1, reserved[15] = {};
    std::uint16_t row_bytes[16];
    std::uint8_t rows[16];
  };
};

#else

class Tiles {
 public:
  explicit Tiles(int depth) : depth_(depth) {}

  template <int kTile>
  void clear() {
    for (Integers& row : rows_[kTile]) row = Integers{};
  }

  template <int kTile>
  void load(const void* data, std::ptrdiff_t stride) {
    const int rows = kTile >= 6 ? depth_ : kLanes, words = kTile / 2 == 2 ? depth_ : kLanes;
    for (int i = 0; i < rows; ++i)
      __builtin_memcpy(&rows_[kTile][i], static_cast<const char*>(data) + i * stride, words * kWordBytes);
  }

  template <int kTile>
  void stream(const void* data, std::ptrdiff_t stride) {
    load<kTile>(data, stride);
  }

  template <int kTile>
  void store(void* data, std::ptrdiff_t stride) {
    for (int i = 0; i < kLanes; ++i)
      __builtin_memcpy(static_cast<char*>(data) + i * stride, &rows_[kTile][i], sizeof(Integers));
  }

  template <class Sums, int kSums, int kA, int kB>
  void add_product() {
    for (int i = 0; i < kLanes; ++i) {
      auto sums = reinterpret_cast<Sums>(rows_[kSums][i]);
      for (int k = 0; k < depth_; ++k) add(sums, rows_[kA][i][k] + Integers{}, rows_[kB][k]);
      rows_[kSums][i] = reinterpret_cast<Integers>(sums);
    }
  }

 private:
  static void add(Vector& sums, Integers a, Integers b) {
    add_pair_products(sums, reinterpret_cast<Vector>(a), reinterpret_cast<Vector>(b));
  }

  static void add(Integers& sums, Integers a, Integers b) {
    for (int shift = 0; shift < 32; shift += 8)
      sums +=
          (a >> shift & 0xff) * (reinterpret_cast<Integers>(reinterpret_cast<Bits>(b) << (24 - shift)) >> 24);
  }

  Integers rows_[8][kLanes] = {};
  int depth_;
};

#endif

}  // namespace duskdet::cpu::DUSKDET_ISA
