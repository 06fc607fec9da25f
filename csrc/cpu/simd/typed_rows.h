// Reading and writing vectors of floats where floats, bf16 or bytes are stored.
#pragma once

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#include "cpu/narrow_kernels.h"
#include "cpu/simd/activation.h"
#include "cpu/simd/bf16.h"

namespace duskdet::cpu::DUSKDET_ISA {

// Each lane holds a sum, or a word of narrow values.
using Integers = std::int32_t __attribute__((vector_size(sizeof(Vector))));
using Bytes = std::uint8_t __attribute__((vector_size(sizeof(Vector))));

template <class T>
DUSKDET_INLINE T load_as(const void* source) {
  T value;
  __builtin_memcpy(&value, source, sizeof value);
  return value;
}

// GCC widens a whole vector in several steps, unless it is told the instruction. Here and below, AVX-512's
// masked forms avoid GCC 12's false warnings of unset values.
DUSKDET_INLINE Integers widen_bytes(const std::byte* source) {
#if defined(__AVX512F__)
  return reinterpret_cast<Integers>(_mm512_maskz_cvtepu8_epi32(0xffff, load_as<__m128i>(source)));
#elif defined(__AVX2__)
  return reinterpret_cast<Integers>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load_as<long long>(source))));
#else
  using Few = std::uint8_t __attribute__((vector_size(kLanes)));
  return __builtin_convertvector(load_as<Few>(source), Integers);
#endif
}

DUSKDET_INLINE Vector widen_bf16(const std::byte* source) {
#if defined(__AVX512F__)
  const auto bits = reinterpret_cast<Bits>(_mm512_maskz_cvtepu16_epi32(0xffff, load_as<__m256i>(source)));
#else
  const Bits bits = __builtin_convertvector(load_as<HalfVector>(source), Bits);
#endif
  return reinterpret_cast<Vector>(bits << 16);
}

// Rounds four vectors to the nearest of 0 to 255. NaN becomes 0.
DUSKDET_INLINE Bytes round_to_bytes(Vector a, Vector b, Vector c, Vector d) {
  // On x86 the conversion makes NaN, and all that is too large for it, the lowest integer.
#if defined(__AVX512F__)
  const auto whole = [](Vector x) {
    return _mm512_maskz_cvtps_epi32(0xffff, _mm512_maskz_min_ps(0xffff, broadcast(255), x));
  };
  const __m512i mixed =
      _mm512_packus_epi16(_mm512_packs_epi32(whole(a), whole(b)), _mm512_packs_epi32(whole(c), whole(d)));
  const __m512i order = _mm512_set_epi32(15, 11, 7, 3, 14, 10, 6, 2, 13, 9, 5, 1, 12, 8, 4, 0);
  return reinterpret_cast<Bytes>(_mm512_maskz_permutexvar_epi32(0xffff, order, mixed));
#elif defined(__AVX2__)
  const auto whole = [](Vector x) { return _mm256_cvtps_epi32(_mm256_min_ps(broadcast(255), x)); };
  const __m256i mixed =
      _mm256_packus_epi16(_mm256_packs_epi32(whole(a), whole(b)), _mm256_packs_epi32(whole(c), whole(d)));
  return reinterpret_cast<Bytes>(
      _mm256_permutevar8x32_epi32(mixed, _mm256_set_epi32(7, 3, 6, 2, 5, 1, 4, 0)));
#elif defined(DUSKDET_NEON)
  const auto halves = [](Vector x, Vector y) {
    return vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(x)), vcvtnq_s32_f32(y));
  };
  return vqmovun_high_s16(vqmovun_s16(halves(a, b)), halves(c, d));
#else
  // Adding this rounds to a whole number, and leaves that in the lowest bits.
  constexpr float kRounder = 0x1p23f;
  const Vector parts[] = {a, b, c, d};
  Bytes bytes;
  DUSKDET_UNROLL for (int i = 0; i < 4; ++i) {
    const auto bits = reinterpret_cast<Bits>(min(max(parts[i], Vector{}), broadcast(255)) + kRounder);
    DUSKDET_UNROLL for (int j = 0; j < kLanes; ++j) bytes[i * kLanes + j] =
        static_cast<std::uint8_t>(bits[j]);
  }
  return bytes;
#endif
}

// Converts up to four consecutive vectors between floats and one type.
class Converter {
 public:
  DUSKDET_INLINE explicit Converter(ValueType type)
      : element_(type.element),
        scale_(type.scale),
        inverse_scale_(1 / type.scale),
        zero_point_(static_cast<float>(type.zero_point)) {}

  template <int kCount>
  DUSKDET_INLINE void add_to(Vector (&x)[kCount], const std::byte* source) const {
    if (element_ == ElementType::kUint8) {
      DUSKDET_UNROLL for (int j = 0; j < kCount; ++j) {
        x[j] += (__builtin_convertvector(widen_bytes(source + j * kLanes), Vector) - zero_point_) * scale_;
      }
    } else if (element_ == ElementType::kBf16) {
      DUSKDET_UNROLL for (int j = 0; j < kCount; ++j) x[j] += widen_bf16(source + j * sizeof(HalfVector));
    } else {
      DUSKDET_UNROLL for (int j = 0; j < kCount; ++j) x[j] += load_as<Vector>(source + j * sizeof(Vector));
    }
  }

  // Bytes are written with the bits of `flip` inverted.
  template <int kCount>
  DUSKDET_INLINE void write(std::byte* target, const Vector (&x)[kCount], std::uint8_t flip = 0) const {
    if (element_ == ElementType::kUint8) {
      const auto level = [&](int j) { return x[min(j, kCount - 1)] * inverse_scale_ + zero_point_; };
      const Bytes bytes = round_to_bytes(level(0), level(1), level(2), level(3)) ^ flip;
      __builtin_memcpy(target, &bytes, kCount * kLanes);
    } else if (element_ == ElementType::kBf16) {
      DUSKDET_UNROLL for (int j = 0; j < kCount; ++j) {
        const HalfVector rounded = round_to_bf16(x[j]);
        __builtin_memcpy(target + j * sizeof rounded, &rounded, sizeof rounded);
      }
    } else {
      DUSKDET_UNROLL for (int j = 0; j < kCount; ++j)
          store(reinterpret_cast<float*>(target) + j * kLanes, x[j]);
    }
  }

 private:
  ElementType element_;
  float scale_, inverse_scale_, zero_point_;
};

}  // namespace duskdet::cpu::DUSKDET_ISA
