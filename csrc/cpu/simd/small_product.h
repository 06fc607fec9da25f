// Multiplies a few vectors by a matrix that is known at compile time, with no work for its zeros and ones.
#pragma once

#include "cpu/convolution/winograd_scheme.h"
#include "cpu/simd/vector.h"

namespace duskdet::cpu::DUSKDET_ISA {

// Two neighbouring columns that differ only in signs need just the sum and the difference of their inputs,
// one term each instead of two. Two such rows are the sum and the difference of two shorter ones.
struct FactoredMatrix {
  int rows = 0, columns = 0;
  float at[kMaxWinogradPoints][kMaxWinogradPoints] = {};
  bool paired_rows[kMaxWinogradPoints] = {}, paired_columns[kMaxWinogradPoints] = {};  // With the next.
  int first_term[kMaxWinogradPoints] = {};  // Of each row: a one if it has any, which needs no product.
};

consteval SmallMatrix transposed(const SmallMatrix& matrix) {
  SmallMatrix result{matrix.columns, matrix.rows};
  for (int i = 0; i < matrix.rows; ++i) {
    for (int k = 0; k < matrix.columns; ++k) result.at[k][i] = matrix.at[i][k];
  }
  return result;
}

consteval bool is_negligible(double value) { return value < 1e-12 && value > -1e-12; }

consteval SmallMatrix pair_rows(SmallMatrix matrix, bool* paired) {
  for (int i = 0; i + 1 < matrix.rows; ++i) {
    double *upper = matrix.at[i], *lower = matrix.at[i + 1];
    int terms = 0;
    paired[i] = true;
    for (int k = 0; k < matrix.columns; ++k) {
      paired[i] &= is_negligible(upper[k] - lower[k]) || is_negligible(upper[k] + lower[k]);
      terms += !is_negligible(upper[k]);
    }
    paired[i] &= terms > 2;
    if (!paired[i]) continue;
    for (int k = 0; k < matrix.columns; ++k) {
      const double mean = (upper[k] + lower[k]) / 2;
      lower[k] = upper[k] - mean;
      upper[k] = mean;
    }
    ++i;
  }
  return matrix;
}

consteval FactoredMatrix factor(SmallMatrix matrix) {
  FactoredMatrix result{matrix.rows, matrix.columns};
  matrix = pair_rows(matrix, result.paired_rows);
  matrix = transposed(pair_rows(transposed(matrix), result.paired_columns));
  for (int i = 0; i < matrix.rows; ++i) {
    int& first = result.first_term[i];
    for (int k = 0; k < matrix.columns; ++k) {
      result.at[i][k] = is_negligible(matrix.at[i][k]) ? 0 : static_cast<float>(matrix.at[i][k]);
      if (result.at[i][first] == 0 || result.at[i][k] == 1) first = k;
    }
  }
  return result;
}

DUSKDET_INLINE void butterfly(Vector& a, Vector& b) {
  const Vector difference = a - b;
  a += b;
  b = difference;
}

// Calls write(i, row i of the product), where read(k) gives input k.
template <const FactoredMatrix& kMatrix, class Read, class Write>
DUSKDET_INLINE void multiply(const Read& read, const Write& write) {
  Vector in[kMatrix.columns + 1], out[kMatrix.rows + 1];
  DUSKDET_UNROLL for (int k = 0; k < kMatrix.columns; ++k) in[k] = read(k);
  DUSKDET_UNROLL for (int k = 0; k < kMatrix.columns; ++k) {
    if (kMatrix.paired_columns[k]) butterfly(in[k], in[k + 1]);
  }
  DUSKDET_UNROLL for (int i = 0; i < kMatrix.rows; ++i) {
    const int first = kMatrix.first_term[i];
    out[i] = kMatrix.at[i][first] * in[first];
    DUSKDET_UNROLL for (int k = 0; k < kMatrix.columns; ++k) {
      if (k != first && kMatrix.at[i][k] != 0) out[i] += kMatrix.at[i][k] * in[k];
    }
    if (i > 0 && kMatrix.paired_rows[i - 1]) {
      butterfly(out[i - 1], out[i]);
      write(i - 1, out[i - 1]);
    }
    if (!kMatrix.paired_rows[i]) write(i, out[i]);
  }
}

}  // namespace duskdet::cpu::DUSKDET_ISA
