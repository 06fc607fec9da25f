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
void gradient_to_points(const TileTransform& call);
void points_to_taps(const TileTransform& call);
void depthwise_weight_gradient(const DepthwiseGradientRow& call);

}  // namespace duskdet::cpu::DUSKDET_ISA
