// A convolution of bytes or of bf16 that gathers no windows.
//
// A thread copies a band of the input's rows into its scratch, with their padding, and rounds them on the way
// if they are floats. Each window is then multiplied where it lies in the band. On the vector units a
// pointwise convolution reads its input in place.
#pragma once

#include <vector>

#include "cpu/narrow/filters.h"
#include "cpu/value_view.h"

namespace duskdet::cpu {

class NarrowConvolution {
 public:
  // With `pool`, the output is the maximum of each 2x2 block of the convolution's, whose sides must be even.
  // There is then no residual, and the activation must never fall.
  NarrowConvolution(const Convolution& op, const NarrowFilters& filters, TypedOperands operands, bool pool,
                    Workspace& workspace);

  void run() const;

 private:
  // Rows of one image of the output, and the rows of the padded input that they read.
  struct Block {
    int image, first_row, rows, first_input_row, input_rows;
  };

  int choose_block_rows() const;
  void list_offsets();
  std::int64_t blocks() const;
  Block block_at(std::int64_t index) const;
  std::ptrdiff_t band_bytes(Block block) const;
  void fill_band(Block block, std::byte* band) const;
  void list_pixels(std::int64_t index, PrefetchList& ahead) const;
  void multiply(std::int64_t index, int panel, const std::byte* band, Prefetch prefetch) const;

  const Convolution& op_;
  const NarrowFilters& filters_;
  TypedOperands operands_;
  Workspace& workspace_;
  Shape in_, out_;
  int pool_side_;
  bool in_place_;
  std::ptrdiff_t pixel_bytes_, row_bytes_;  // In the band, or in place.
  int block_rows_;
  std::vector<std::ptrdiff_t> window_offsets_, run_offsets_;  // As in NarrowGemm. They serve every block.
};

}  // namespace duskdet::cpu
