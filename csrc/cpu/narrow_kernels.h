// The inner loops of convolutions on narrow values, which are bytes or bf16. They are a part of KernelSet.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/activation.h"
#include "core/element_type.h"
#include "cpu/prefetch.h"

namespace duskdet::cpu {

// Rows of floats, bf16 or bytes. The stride counts bytes.
struct TypedRows {
  std::byte* data = nullptr;
  std::ptrdiff_t stride = 0;
  ValueType type;
};

// Copies values, or rounds floats to a narrow type. It may write up to a vector beyond each row.
struct ConvertRows {
  int rows = 0, channels = 0;
  TypedRows source, target;
  const float* factors = nullptr;  // For floats, by channel. Optional.
  bool to_signed = false;          // Bytes are written less 128.
};

inline constexpr int kWordBytes = 4;  // In one step a lane sums the products of a word: four bytes, two bf16.
inline constexpr int kPooled = 4;     // Windows in a block of a fused pool.

// From the sums of a row of the product to the output. Its pointers are those of the first column.
struct NarrowEpilogue {
  const std::int32_t* start = nullptr;  // Bytes give scales * (start + sum) + bias, and floats sum + bias.
  const float *scales = nullptr, *bias = nullptr;
  Activation activation = Activation::kLinear, final_activation = Activation::kLinear;
  TypedRows residual, output;
  bool pool = false;  // Each row takes the largest sum of a 2x2 block of windows.
};

// Multiplies the windows of a block of the output by one panel of filters.
struct NarrowGemm {
  int height = 0, width = 0, columns = 0;  // Of the block.
  // The window of a pixel, or its first of four, is at a + y * y_step + x * x_step. It consists of `runs`
  // runs of `words` words, each at its own offset.
  const std::byte* a = nullptr;
  std::ptrdiff_t y_step = 0, x_step = 0;
  const std::ptrdiff_t *window_offsets = nullptr,
                       *run_offsets = nullptr;  // The first lists all those places.
  int runs = 0, words = 0;
  int tile_words = 0;                 // On tiles, the depth of one product. It divides `words`.
  const std::byte* b = nullptr;       // [run][word][column]; on tiles, that for each vector of columns.
  const std::byte* next_b = nullptr;  // The panel to fetch meanwhile.
  Prefetch prefetch;
  NarrowEpilogue epilogue;
};

struct NarrowProduct {
  void (*gemm)(const NarrowGemm&);
  // AMX, with tiles of `lanes` windows by up to `lanes` words. It may read so many windows beyond the last.
  bool on_tiles = false;
  bool signed_input = false;
};

struct NarrowKernels {
  int panel;  // The most columns of a call.
  void (*convert)(const ConvertRows&);
  NarrowProduct int8;                          // Only where `has_int8`.
  NarrowProduct emulated_int8;                 // The same on any processor, and slower than float.
  NarrowProduct int8_on_tiles, bf16_on_tiles;  // With AVX-512 they need AMX. The other sets emulate it.
  NarrowProduct fp32;                          // Only its output is narrow.
};

}  // namespace duskdet::cpu
