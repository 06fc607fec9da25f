#include "cpu/simd/kernels.h"

namespace duskdet::cpu::DUSKDET_ISA {

namespace {

consteval KernelSet with(Bf16Kernels bf16) {
  return {
      .lanes = kLanes,
      .panel = kPanel,
      .tile_rows = kTileRows,
      .gemm = gemm,
      .depthwise = depthwise,
      .max_pool = max_pool,
      .element_wise = element_wise,
      .winograd = kWinograd,
      .resize_row = resize_row,
      .transpose = transpose,
      .round_to_pairs = round_to_pairs,
      .bf16 = bf16,
      .narrow = {.panel = kNarrowVectors * kLanes,
                 .convert = convert_rows,
                 .int8 = {.gemm = gemm_int8, .signed_input = kSignedDotProduct},
                 .emulated_int8 = {.gemm = gemm_int8_emulated},
                 .int8_on_tiles = {.gemm = gemm_int8_on_tiles, .on_tiles = true},
                 .bf16_on_tiles = {.gemm = gemm_bf16_on_tiles, .on_tiles = true},
                 .fp32 = {.gemm = gemm_narrowing}},
      .gradient_to_points = gradient_to_points,
      .points_to_taps = points_to_taps,
      .depthwise_weight_gradient = depthwise_weight_gradient,
  };
}

}  // namespace

extern const KernelSet kKernels =
    with({.gemm = gemm_bf16, .tile_rows = kTileRows, .depth_step = kLanes > 8 ? 8 : 4, .on_tiles = false});

#if defined(__AVX512F__)
extern const KernelSet kAmxKernels =
    with({.gemm = gemm_amx, .tile_rows = 32, .depth_step = 16, .on_tiles = true});
#endif

}  // namespace duskdet::cpu::DUSKDET_ISA
