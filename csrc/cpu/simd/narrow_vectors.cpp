// The narrow matrix product on the vector units, by their dot product of bytes. A few register tiles at a
// time leave their sums in L1, and the epilogue takes them from there.
#include "cpu/simd/narrow_epilogue.h"

namespace duskdet::cpu::DUSKDET_ISA {
namespace {

constexpr int kBatchWindows = 24;  // Whole register tiles, and whole blocks of a pool.

// Adds to each lane the four products of the unsigned bytes of the word at `a` and the signed bytes of `b`.
struct EmulatedDot {
  using Sums = Integers;
  using Word = Integers;

  DUSKDET_INLINE static Word load(const std::byte* a) { return load_as<std::int32_t>(a) + Integers{}; }

  DUSKDET_INLINE static void add(Integers& sum, Word a, Integers b) {
    // Every other byte is multiplied in 16 bits, which hold any such product.
    using Shorts = std::int16_t __attribute__((vector_size(sizeof(Vector))));
    using UnsignedShorts = std::uint16_t __attribute__((vector_size(sizeof(Vector))));
    const auto inputs = reinterpret_cast<UnsignedShorts>(a), weights = reinterpret_cast<UnsignedShorts>(b);
    const Shorts even =
                     reinterpret_cast<Shorts>(inputs & 0xff) * (reinterpret_cast<Shorts>(weights << 8) >> 8),
                 odd = reinterpret_cast<Shorts>(inputs >> 8) * (reinterpret_cast<Shorts>(weights) >> 8);
    const auto sum_of_halves = [](Shorts pairs) {
      return (reinterpret_cast<Integers>(reinterpret_cast<Bits>(pairs) << 16) >> 16) +
             (reinterpret_cast<Integers>(pairs) >> 16);
    };
    sum += sum_of_halves(even) + sum_of_halves(odd);
  }
};

// In assembly, so that the compiler needs no flag that would let it use them unasked.
#if defined(__AVX512F__)
struct NativeDot : EmulatedDot {
  DUSKDET_INLINE static void add(Integers& sum, Word a, Integers b) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  }
};
#elif defined(__AVX2__)
struct NativeDot : EmulatedDot {
  DUSKDET_INLINE static void add(Integers& sum, Word a, Integers b) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  }
};
#elif defined(DUSKDET_NEON)
// Both operands are signed. The instruction takes the word from one lane, which spares a broadcast.
struct NativeDot {
  using Sums = Integers;
  using Word = float;

  DUSKDET_INLINE static Word load(const std::byte* a) { return load_as<Word>(a); }

  DUSKDET_INLINE static void add(Integers& sum, Word a, Integers b) {
    asm(
#if !defined(__ARM_FEATURE_DOTPROD)
        ".arch armv8.2-a+dotprod\n\t"
#endif
        "sdot %0.4s, %1.16b, %2.4b[0]"
        : "+w"(sum)
        : "w"(b), "w"(a));
  }
};
#else
using NativeDot = EmulatedDot;
#endif

struct FloatProduct {
  using Sums = Vector;
  using Word = float;

  DUSKDET_INLINE static Word load(const std::byte* a) { return load_as<Word>(a); }
  DUSKDET_INLINE static void add(Vector& sum, Word a, Vector b) { sum += a * b; }
};

template <class Dot, int kVectors>
class VectorProduct {
  using Sums = typename Dot::Sums;

 public:
  explicit VectorProduct(const NarrowGemm& call)
      : call_(call),
        group_(call.epilogue.pool ? kPooled : 1),
        windows_(call.height * call.width * group_),
        tiles_((windows_ + kRows - 1) / kRows),
        list_(call.prefetch, tiles_),
        next_b_(call.next_b ? call.next_b : call.b),
        next_b_step_(call.next_b ? (kVectors * sizeof(Sums) + tiles_ - 1) / tiles_ : 0) {}

  void run() {
    Sums sums[kBatchWindows * kVectors];
    OutputWriter<Sums, kVectors> output(call_.epilogue, group_ * kVectors, kVectors);
    for (int first = 0; first < windows_; first += kBatchWindows) {
      const int count = min(kBatchWindows, windows_ - first);
      for (int i = 0; i < count; i += kRows) multiply_tile(first + i, sums + i * kVectors);
      output.write(sums, call_.epilogue.pool ? count / kPooled : count);
    }
  }

 private:
  static constexpr int kRows = kVectors == 1 ? 8 : 6;  // Each needs a pointer of its own.

  // A last tile repeats the last window.
  [[gnu::noinline]] void multiply_tile(int first, Sums* target) {
    list_.fetch_share();
    const std::byte* a[kRows];
    Sums sums[kRows][kVectors];
    DUSKDET_UNROLL for (int i = 0; i < kRows; ++i) {
      a[i] = call_.a + call_.window_offsets[min(first + i, windows_ - 1)];
      DUSKDET_UNROLL for (int j = 0; j < kVectors; ++j) sums[i][j] = Sums{};
    }
    const std::byte *b = call_.b, *next_b = next_b_;
    int run = 0;
    do {
      std::ptrdiff_t k = call_.run_offsets[run];
      const std::ptrdiff_t end = k + call_.words * kWordBytes;
      do {
        if constexpr (kVectors == kNarrowVectors) __builtin_prefetch(next_b, 0, 2), next_b += next_b_step_;
        Sums weights[kVectors];
        DUSKDET_UNROLL for (int j = 0; j < kVectors; ++j, b += sizeof(Sums)) weights[j] = load_as<Sums>(b);
        DUSKDET_UNROLL for (int i = 0; i < kRows; ++i) {
          const typename Dot::Word word = Dot::load(a[i] + k);
          DUSKDET_UNROLL for (int j = 0; j < kVectors; ++j) Dot::add(sums[i][j], word, weights[j]);
        }
        k += kWordBytes;
      } while (k != end);
    } while (++run < call_.runs);
    next_b_ = next_b;
    DUSKDET_UNROLL for (int i = 0; i < kRows; ++i) {
      DUSKDET_UNROLL for (int j = 0; j < kVectors; ++j) target[i * kVectors + j] = sums[i][j];
    }
  }

  const NarrowGemm& call_;
  const int group_, windows_, tiles_;
  ListFetcher list_;
  const std::byte* next_b_;
  const std::ptrdiff_t next_b_step_;  // For each word of each tile.
};

template <class Dot>
void multiply(const NarrowGemm& call) {
  with_vectors(call.columns, [&](auto vectors) { VectorProduct<Dot, decltype(vectors)::value>(call).run(); });
}

}  // namespace

void gemm_int8(const NarrowGemm& call) { multiply<NativeDot>(call); }
void gemm_narrowing(const NarrowGemm& call) { multiply<FloatProduct>(call); }
void gemm_int8_emulated(const NarrowGemm& call) { multiply<EmulatedDot>(call); }

}  // namespace duskdet::cpu::DUSKDET_ISA
