// Arm's multiply-add can take a factor from any lane of a register. So one load brings four values of A,
// where other instruction sets load and broadcast each alone.
#pragma once

#include <arm_neon.h>

#include "cpu/kernels.h"
#include "cpu/simd/vector.h"

namespace duskdet::cpu::DUSKDET_ISA {

template <int kLane, int kVectors>
DUSKDET_INLINE void add_lane_products(Vector (&sums)[kVectors], Vector a, const Vector (&b)[kVectors]) {
  DUSKDET_UNROLL for (int j = 0; j < kVectors; ++j) sums[j] = vfmaq_laneq_f32(sums[j], b[j], a, kLane);
}

template <int kVectors>
DUSKDET_INLINE void load_row(Vector (&row)[kVectors], const float*& b, std::ptrdiff_t stride) {
  DUSKDET_UNROLL for (int j = 0; j < kVectors; ++j) row[j] = load(b + j * kLanes);
  b += stride;
}

template <int kLane, int kRows, int kVectors>
DUSKDET_INLINE void add_step(Vector (&sums)[kRows][kVectors], const Vector (&a)[kRows], const float*& b,
                             std::ptrdiff_t b_stride) {
  Vector weights[kVectors];
  load_row(weights, b, b_stride);
  DUSKDET_UNROLL for (int i = 0; i < kRows; ++i) add_lane_products<kLane>(sums[i], a[i], weights);
}

// Adds kLanes steps in depth for each of `groups`, where the rows of A are contiguous. Leaves `b` after them.
template <int kRows, int kVectors>
DUSKDET_INLINE void add_along_rows(Vector (&sums)[kRows][kVectors], Rows<const float> a, const float*& b,
                                   std::ptrdiff_t b_stride, int groups) {
  for (; groups > 0; --groups, advance(a.data, kLanes)) {
    Vector values[kRows];
    DUSKDET_UNROLL for (int i = 0; i < kRows; ++i) values[i] = load(a.data + i * a.stride);
    add_step<0>(sums, values, b, b_stride);
    add_step<1>(sums, values, b, b_stride);
    add_step<2>(sums, values, b, b_stride);
    add_step<3>(sums, values, b, b_stride);
  }
}

// Adds `depth` steps, where the columns of A are contiguous, as in a weight gradient.
template <int kRows, int kVectors>
  requires(kRows % kLanes == 0)
DUSKDET_INLINE void add_along_columns(Vector (&sums)[kRows][kVectors], const float* a, std::ptrdiff_t a_step,
                                      const float*& b, std::ptrdiff_t b_stride, int depth) {
  for (; depth > 0; --depth, a += a_step) {
    Vector weights[kVectors];
    load_row(weights, b, b_stride);
    DUSKDET_UNROLL for (int i = 0; i < kRows; i += kLanes) {
      const Vector values = load(a + i);
      add_lane_products<0>(sums[i], values, weights);
      add_lane_products<1>(sums[i + 1], values, weights);
      add_lane_products<2>(sums[i + 2], values, weights);
      add_lane_products<3>(sums[i + 3], values, weights);
    }
  }
}

// Adds as many steps of a run as can be taken by lane, and returns their number.
template <int kRows, int kVectors>
DUSKDET_INLINE int add_by_lane(Vector (&sums)[kRows][kVectors], const Gemm& call, const float* a,
                               const float*& b) {
  if (call.a_step == 1) {
    add_along_rows(sums, {a, call.a.stride}, b, call.b.stride, call.depth / kLanes);
    return call.depth / kLanes * kLanes;
  }
  if constexpr (kRows % kLanes == 0) {
    if (call.a.stride == 1) {
      add_along_columns(sums, a, call.a_step, b, call.b.stride, call.depth);
      return call.depth;
    }
  }
  return 0;
}

}  // namespace duskdet::cpu::DUSKDET_ISA
