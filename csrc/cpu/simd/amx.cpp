// The bf16 matrix product on AMX, for the layers whose maps stay in float. Most run in narrow_tiles.cpp.
#include "cpu/simd/activation.h"
#include "cpu/simd/kernels.h"
#include "cpu/simd/tiles.h"

#if defined(__AVX512F__)

namespace duskdet::cpu::DUSKDET_ISA {
namespace {

constexpr int kSide = kLanes;  // Of a tile, in floats or pairs.

alignas(64) constexpr float kZeros[kPanel] = {};

class Block {
 public:
  DUSKDET_INLINE Block(const Gemm& call, int prefetch_step) : call_(call), prefetch_step_(prefetch_step) {}

  void compute(int row, int column) {
    const Epilogue& epilogue = call_.epilogue;
    const bool tall = call_.rows - row > kSide, wide = call_.columns - column > kSide;
    // Whole tiles of sums that need nothing more go straight to their place.
    const bool in_place = epilogue.activation == Activation::kLinear && fits_in_registers(epilogue) &&
                          !epilogue.residual.data && !call_.accumulate && call_.rows - row >= 2 * kSide;
    const Rows<float> target = in_place
                                   ? Rows<float>{call_.c.data + row * call_.c.stride + column, call_.c.stride}
                                   : Rows<float>{sums_, kPanel};
    if (tall) {
      wide ? multiply<true, true>(row, column, target) : multiply<true, false>(row, column, target);
    } else {
      wide ? multiply<false, true>(row, column, target) : multiply<false, false>(row, column, target);
    }
    if (!in_place) finish(row, column);
  }

 private:
  template <int kTile>
  DUSKDET_INLINE void load_tile(const float* data, std::ptrdiff_t stride) {
    tiles_.load<kTile>(data, stride * sizeof(float));
  }

  template <int kTile>
  DUSKDET_INLINE void store_tile(float* data, std::ptrdiff_t stride) {
    tiles_.store<kTile>(data, stride * sizeof(float));
  }

  // With kTall and kWide, the block has its lower and its right half.
  template <bool kTall, bool kWide>
  void multiply(int row, int column, Rows<float> target) {
    const float* bias = call_.bias && !call_.accumulate ? call_.bias + column : kZeros;
    load_tile<0>(bias, 0);
    if (kWide) load_tile<1>(bias + kSide, 0);
    if (kTall) load_tile<2>(bias, 0);
    if (kTall && kWide) load_tile<3>(bias + kSide, 0);
    const std::ptrdiff_t a_stride = call_.a.stride, b_stride = call_.b.stride;
    const float* b = call_.b.data + column / kPanel * call_.b_panel_stride;
    for (int run = 0; run < call_.runs; ++run) {
      const float* a = call_.a.data + row * a_stride + (call_.run_offsets ? call_.run_offsets[run] : 0);
      for (const float* const end = a + call_.depth; a < end; a += kSide, b += kSide * b_stride) {
        load_tile<4>(a, a_stride);
        load_tile<6>(b, b_stride);
        tiles_.add_product<Vector, 0, 4, 6>();
        if (kWide) load_tile<7>(b + kSide, b_stride), tiles_.add_product<Vector, 1, 4, 7>();
        if (kTall) load_tile<5>(a + kSide * a_stride, a_stride), tiles_.add_product<Vector, 2, 5, 6>();
        if (kTall && kWide) tiles_.add_product<Vector, 3, 5, 7>();
        prefetch();
      }
    }
    float* const lower = kTall ? target.data + kSide * target.stride : nullptr;
    store_tile<0>(target.data, target.stride);
    if (kWide) store_tile<1>(target.data + kSide, target.stride);
    if (kTall) store_tile<2>(lower, target.stride);
    if (kTall && kWide) store_tile<3>(lower + kSide, target.stride);
  }

  void finish(int row, int column) {
    const int rows = min(2 * kSide, call_.rows - row), columns = min(kPanel, call_.columns - column);
    const Rows<float> c{call_.c.data + row * call_.c.stride + column, call_.c.stride};
    if (call_.accumulate)
      element_wise({rows, columns, {sums_, kPanel}, {sums_, kPanel}, {.residual = {c.data, c.stride}}});
    Epilogue epilogue = call_.epilogue;
    if (epilogue.residual.data) epilogue.residual.data += row * epilogue.residual.stride + column;
    element_wise({rows, columns, {sums_, kPanel}, c, epilogue});
  }

  DUSKDET_INLINE void prefetch() {
    const int first = prefetched_, stop = min(first + prefetch_step_, call_.prefetch.count);
    for (int i = first; i < stop; ++i) __builtin_prefetch(call_.prefetch.lines[i].address, 0, 2);
    prefetched_ = stop;
  }

  alignas(64) float sums_[2 * kSide * kPanel];
  const Gemm& call_;
  int prefetch_step_, prefetched_ = 0;
  Tiles tiles_{kSide};
};

}  // namespace

void gemm_amx(const Gemm& call) {
  const int blocks = (call.rows + 2 * kSide - 1) / (2 * kSide) * ((call.columns + kPanel - 1) / kPanel);
  Block block(call, call.prefetch.count / blocks / (call.runs * call.depth / kSide) + 1);
  for (int column = 0; column < call.columns; column += kPanel) {
    for (int row = 0; row < call.rows; row += 2 * kSide) block.compute(row, column);
  }
}

}  // namespace duskdet::cpu::DUSKDET_ISA

#endif
