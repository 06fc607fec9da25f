// The members of this instruction set's KernelSet.
#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/vector.h"

namespace duskdet::cpu::DUSKDET_ISA {

// A register tile is two vectors wide. Its sums take three quarters of the registers, or with NEON half of
// them, as each row also holds a vector of A.
inline constexpr int kPanel = 2 * kLanes;
#if defined(DUSKDET_NEON)
inline constexpr int kTileRows = kRegisters / 4;
#else
inline constexpr int kTileRows = kRegisters * 3 / 8;
#endif

// Vectors in a panel of a narrow product. With six rows of them, the sums fill three quarters of the
// registers. The portable set only emulates these products, and tests the wider panel.
inline constexpr int kNarrowVectors = kLanes == 8 ? 2 : 4;

// Arm's dot product multiplies signed by signed bytes.
#if defined(DUSKDET_NEON)
inline constexpr bool kSignedDotProduct = true;
#else
inline constexpr bool kSignedDotProduct = false;
#endif

void gemm(const Gemm& call);
void depthwise(const DepthwiseRow& call);
void max_pool(const PoolRow& call);
void element_wise(const ElementWise& call);
extern const WinogradKernels kWinograd[];
void resize_row(const ResizeRow& call);
void transpose(Rows<const float> source, Rows<float> target, int rows, int columns);
void gemm_bf16(const Gemm& call);
void gemm_amx(const Gemm& call);  // Only with AVX-512.
void round_to_pairs(Rows<const float> source, Rows<float> target, int pixels, int channels, int depth);
void convert_rows(const ConvertRows& call);
void gemm_int8(const NarrowGemm& call);
void gemm_narrowing(const NarrowGemm& call);
void gemm_int8_emulated(const NarrowGemm& call);
void gemm_int8_on_tiles(const NarrowGemm& call);
void gemm_bf16_on_tiles(const NarrowGemm& call);
void gradient_to_points(const TileTransform& call);
void points_to_taps(const TileTransform& call);
void depthwise_weight_gradient(const DepthwiseGradientRow& call);

}  // namespace duskdet::cpu::DUSKDET_ISA
