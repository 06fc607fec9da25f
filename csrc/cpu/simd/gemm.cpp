// The matrix product behind every convolution but the depthwise ones.
#include <type_traits>
#include <utility>

#include "cpu/simd/activation.h"
#include "cpu/simd/bf16.h"
#include "cpu/simd/kernels.h"
#if defined(DUSKDET_NEON)
#include "cpu/simd/neon.h"
#endif

namespace duskdet::cpu::DUSKDET_ISA {
namespace {

constexpr int kNarrowTileRows = 10;  // For a last panel of one vector.

struct Fp32 {
  static constexpr bool kFetchesNextB = false;

  DUSKDET_INLINE static void add_product(Vector& sum, const float* a, Vector b) { sum += broadcast(*a) * b; }
};

struct Bf16Pairs {
  static constexpr bool kFetchesNextB = true;

  DUSKDET_INLINE static void add_product(Vector& sum, const float* a, Vector b) {
    std::uint32_t pair;
    __builtin_memcpy(&pair, a, sizeof pair);
    add_pair_products(sum, reinterpret_cast<Vector>(pair | Bits{}), b);
  }
};

// Where a call has got to.
struct Cursor {
  const float *a, *b, *bias, *residual;
  float* c;
  int prefetched, prefetch_step;
  const float* next_b;
  std::ptrdiff_t next_b_step;  // For each step in depth of each register tile.
  bool rectify;
  Rectifier rectifier;
};

// Calls body(sum, its place) for each sum of a register tile, and leaves `place` below the tile.
template <int kRows, int kVectors, class T, class Body>
DUSKDET_INLINE void for_each_sum(Vector (&sums)[kRows][kVectors], T*& place, std::ptrdiff_t stride,
                                 const Body& body) {
  T* row = place;
  DUSKDET_UNROLL for (int i = 0; i < kRows; ++i, advance(row, stride)) {
    DUSKDET_UNROLL for (int j = 0; j < kVectors; ++j) body(sums[i][j], row + j * kLanes);
  }
  place = row;
}

// Adds one run of A times its rows of B, and leaves `b` after them.
template <class Format, int kRows, int kVectors>
DUSKDET_INLINE void add_run(Vector (&sums)[kRows][kVectors], const Gemm& call, const float* a,
                            const float*& b, Cursor& at) {
  // One pointer serves each four rows, or the tallest tile would run out of registers.
  constexpr int kPointers = (kRows + 3) / 4;
  const std::ptrdiff_t a_stride = call.a.stride, a_step = call.a_step, b_stride = call.b.stride;
  const float* const b_end = b + call.depth * b_stride;
#if defined(DUSKDET_NEON)
  if constexpr (std::is_same_v<Format, Fp32>) {
    a += add_by_lane(sums, call, a, b) * a_step;
    if (b == b_end) return;
  }
#endif
  const float* rows[kPointers];
  DUSKDET_UNROLL for (int p = 0; p < kPointers; ++p) rows[p] = a + 4 * p * a_stride;
  const float* next_b = at.next_b;
  const std::ptrdiff_t next_b_step = at.next_b_step;
  do {
    if constexpr (Format::kFetchesNextB) __builtin_prefetch(next_b, 0, 2), next_b += next_b_step;
    Vector weights[kVectors];
    DUSKDET_UNROLL for (int j = 0; j < kVectors; ++j) weights[j] = load(b + j * kLanes);
    DUSKDET_UNROLL for (int i = 0; i < kRows; ++i) {
      const float* value = rows[i / 4] + i % 4 * a_stride;
      DUSKDET_UNROLL for (int j = 0; j < kVectors; ++j) Format::add_product(sums[i][j], value, weights[j]);
    }
    DUSKDET_UNROLL for (int p = 0; p < kPointers; ++p) advance(rows[p], a_step);
    b += b_stride;
  } while (b != b_end);
  if constexpr (Format::kFetchesNextB) at.next_b = next_b;
}

// Computes `tiles` register tiles, one below the other.
template <class Format, int kRows, int kVectors>
void multiply_tiles(const Gemm& call, Cursor& at, int tiles) {
  do {
    const int stop = min(at.prefetched + at.prefetch_step, call.prefetch.count);
    for (int i = at.prefetched; i < stop; ++i) __builtin_prefetch(call.prefetch.lines[i].address, 0, 2);
    at.prefetched = stop;

    Vector sums[kRows][kVectors];
    if (float* c = at.c; call.accumulate) {
      for_each_sum(sums, c, call.c.stride, [](Vector& sum, const float* place) { sum = load(place); });
    } else {
      DUSKDET_UNROLL for (int j = 0; j < kVectors; ++j) {
        const Vector bias = at.bias ? load(at.bias + j * kLanes) : Vector{};
        DUSKDET_UNROLL for (int i = 0; i < kRows; ++i) sums[i][j] = bias;
      }
    }

    const float* b = at.b;
    int run = 0;
    do {
      add_run<Format>(sums, call, call.run_offsets ? at.a + call.run_offsets[run] : at.a, b, at);
    } while (++run < call.runs);
    at.a += kRows * call.a.stride;

    if (at.rectify) {
      const Rectifier rectifier = at.rectifier;
      DUSKDET_UNROLL for (int i = 0; i < kRows; ++i) {
        DUSKDET_UNROLL for (int j = 0; j < kVectors; ++j) sums[i][j] = rectifier(sums[i][j]);
      }
    }
    if (at.residual) {
      for_each_sum(sums, at.residual, call.epilogue.residual.stride,
                   [](Vector& sum, const float* place) { sum += load(place); });
    }
    for_each_sum(sums, at.c, call.c.stride, [](Vector sum, float* place) { store(place, sum); });
  } while (--tiles > 0);
}

template <class Format, int kVectors, int... kIndices>
DUSKDET_INLINE void multiply_panel(const Gemm& call, Cursor& at, std::integer_sequence<int, kIndices...>) {
  static constexpr void (*kByRows[])(const Gemm&, Cursor&,
                                     int) = {multiply_tiles<Format, kIndices + 1, kVectors>...};
  const EvenTiles tiles(call.rows, sizeof...(kIndices));
  kByRows[tiles.size - 1](call, at, tiles.larger);
  if (tiles.smaller > 0) kByRows[tiles.size - 2](call, at, tiles.smaller);
}

template <class Format>
void multiply(const Gemm& call) {
  const bool in_registers = fits_in_registers(call.epilogue);
  Cursor at{.b = call.b.data,
            .next_b = call.next_b ? call.next_b : call.b.data,
            .rectify = in_registers && call.epilogue.activation != Activation::kLinear,
            .rectifier = rectifier_of(call.epilogue.activation)};
  const int tiles = (call.rows + kTileRows - 1) / kTileRows * ((call.columns + kPanel - 1) / kPanel);
  if (call.prefetch.count > 0) at.prefetch_step = (call.prefetch.count + tiles - 1) / tiles;
  if (Format::kFetchesNextB && call.next_b) at.next_b_step = (kPanel + tiles - 1) / tiles;
  for (int column = 0; column < call.columns; column += kPanel, at.b += call.b_panel_stride) {
    at.a = call.a.data;
    at.c = call.c.data + column;
    if (call.bias) at.bias = call.bias + column;
    if (in_registers && call.epilogue.residual.data) at.residual = call.epilogue.residual.data + column;
    if (call.columns - column > kLanes) {
      multiply_panel<Format, 2>(call, at, std::make_integer_sequence<int, kTileRows>());
    } else {
      multiply_panel<Format, 1>(call, at, std::make_integer_sequence<int, kNarrowTileRows>());
    }
  }
  if (!in_registers) {
    element_wise({call.rows, call.columns, {call.c.data, call.c.stride}, call.c, call.epilogue});
  }
}

}  // namespace

void gemm(const Gemm& call) { multiply<Fp32>(call); }
void gemm_bf16(const Gemm& call) { multiply<Bf16Pairs>(call); }

}  // namespace duskdet::cpu::DUSKDET_ISA
