// The inner loops of the CPU back end. simd/ defines them once for each instruction set; the code that cuts a
// layer into tasks is compiled only once, and calls them through a KernelSet.
//
// Kernels work on whole vectors: they read and write channels up to the next multiple of `lanes`. No pointer
// needs to be aligned, and strides count floats.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/activation.h"
#include "cpu/narrow_kernels.h"
#include "cpu/prefetch.h"
#include "graph/ops.h"

namespace duskdet::cpu {

inline constexpr int kLineFloats = 16;  // In a cache line.

// Rows of floats, such as the channels of consecutive pixels.
template <class T>
struct Rows {
  T* data = nullptr;
  std::ptrdiff_t stride = 0;
};

// activation(x), or with a residual r: final_activation(activation(x) + r).
struct Epilogue {
  Activation activation = Activation::kLinear;
  Rows<const float> residual;
  Activation final_activation = Activation::kLinear;
};

// C = epilogue(start + A B), where `start` is C itself, else the bias, else zero.
struct Gemm {
  int rows = 0, columns = 0, depth = 0;
  Rows<const float> a;  // A(i, k) is a.data[i * a.stride + k * a_step].
  Rows<const float> b;  // B(k, j) is b.data[k * b.stride + j / panel * b_panel_stride + j % panel].
  std::ptrdiff_t b_panel_stride = 0;
  Rows<float> c;
  std::ptrdiff_t a_step = 1;
  // A row of A may lie in several runs of `depth` values, each at its own offset. B then has runs * depth
  // rows.
  int runs = 1;
  const std::ptrdiff_t* run_offsets = nullptr;
  bool accumulate = false;
  const float* bias = nullptr;
  Epilogue epilogue;
  Prefetch prefetch;
  // The weights of the next call, as many as one panel of this one. bf16 vectors use weights up too fast
  // for a list, and fetch these evenly.
  const float* next_b = nullptr;
};

// One output row of a depthwise convolution.
struct DepthwiseRow {
  int pixels = 0, channels = 0;
  Window window;
  Rows<const float> input;                      // Pixels, padding included...
  const std::ptrdiff_t* row_offsets = nullptr;  // ...of the rows at these offsets, one for each row of taps.
  const float* weights = nullptr;               // [channels / lanes][taps][lanes]
  const float* bias = nullptr;
  Rows<float> output;
  Epilogue epilogue;
};

// One output row of a max pool.
struct PoolRow {
  int pixels = 0, channels = 0, input_pixels = 0;
  Axis x;
  Rows<const float> input;
  int rows = 0;  // Those of the window that lie inside the map.
  const std::ptrdiff_t* row_offsets = nullptr;
  Rows<float> output;
  float* scratch = nullptr;  // For `input_pixels` vectors.
};

// output = epilogue(input * factors). Without `factors.data`, there is no product.
struct ElementWise {
  int pixels = 0, channels = 0;
  Rows<const float> input;
  Rows<float> output;
  Epilogue epilogue;
  Rows<const float> factors;
};

// Floats by point of a Winograd tile, its rows first.
template <class T>
struct TilePoints {
  T* data = nullptr;
  std::ptrdiff_t stride = 0;  // A row of points takes as many strides as a full tile's, however short it is.
};

inline constexpr int kMaxWinogradChannels = 64;  // In one call of an input or output transform.

// Transforms one tile of the input. What lies outside the map counts as zero. The points of the scheme kTwo
// are pairs, padded with zeros to a multiple of `lanes` channels.
struct WinogradInput {
  Size tile;  // In outputs.
  int channels = 0;
  Rows<const float> map;
  Size map_size;
  int left = 0, top = 0;
  TilePoints<float> points;
};

// Transforms one panel of weights to one row of distinct weights: [column][channel][filter of the panel].
struct WinogradWeights {
  int row = 0, channels = 0;
  const float* weights = nullptr;  // [channel][tap][filter of the panel]
  Rows<float> columns;
};

// Transforms one tile of products back to outputs.
struct WinogradOutput {
  Size tile;
  int channels = 0;
  TilePoints<const float> points;
  const float* bias = nullptr;
  Rows<float> output;  // From the tile's first pixel, like the residual.
  int width = 0;       // Of the output and the residual.
  Epilogue epilogue;
  bool pool = false;  // The output takes the maximum of each 2x2 block. There is then no residual.
};

struct WinogradKernels {
  void (*input)(const WinogradInput&);
  void (*weights)(const WinogradWeights&);  // Null for the scheme kTwo, whose weights are stored.
  void (*output)(const WinogradOutput&);
};

// Floats by the row and the column of a tile.
template <class T>
struct TileValues {
  T* data = nullptr;
  std::ptrdiff_t row_stride = 0, column_stride = 0;
};

// One of the two transforms that only the weight gradient of the scheme kFour has.
struct TileTransform {
  Size size;  // Of the source. The rest of a whole tile counts as zero.
  int channels = 0;
  TileValues<const float> source;
  TileValues<float> target;
};

// Adds to the weight gradients of one row of a depthwise window, from one row of outputs.
struct DepthwiseGradientRow {
  int pixels = 0, input_pixels = 0, channels = 0;
  Axis x;
  Rows<const float> input, gradient;
  Rows<float> sums;  // A row for each tap.
  Prefetch prefetch;
};

// One row of a bilinear resize, from bytes to values in [0, 1].
struct ResizeRow {
  struct Column {
    std::ptrdiff_t first, second;  // Where the two source pixels start.
    float fraction;                // The share of the second.
  };

  const std::uint8_t *upper, *lower;
  float fraction;
  std::ptrdiff_t source_values;
  const Column* columns;
  int pixels, channels;
  bool reverse;        // The first three channels.
  Rows<float> output;  // Nothing after its last channel is written.
  float* scratch;      // For `source_values` and one more.
};

// In the order of their vectors' lengths.
enum class InstructionSet { kPortable, kNeon, kAvx2, kAvx512 };

struct Bf16Kernels {
  // A and B hold pairs, and `a_step` is 1. It may read A up to a multiple of `tile_rows` rows.
  void (*gemm)(const Gemm&);
  int tile_rows;
  int depth_step;  // Depths must be multiples of this.
  bool on_tiles;   // AMX: so fast that feeding it is all that matters.
};

struct KernelSet {
  int lanes;      // Floats in a vector.
  int panel;      // Columns of B that one register tile covers.
  int tile_rows;  // Rows of A that it covers.
  void (*gemm)(const Gemm&);
  void (*depthwise)(const DepthwiseRow&);
  void (*max_pool)(const PoolRow&);
  void (*element_wise)(const ElementWise&);
  const WinogradKernels* winograd;  // By WinogradScheme.
  void (*resize_row)(const ResizeRow&);
  // target(j, i) = source(i, j), and no value beyond them.
  void (*transpose)(Rows<const float> source, Rows<float> target, int rows, int columns);
  // Writes `depth` floats for each pixel. Each holds the bf16 values of two channels, or zeros after the
  // last.
  void (*round_to_pairs)(Rows<const float> source, Rows<float> target, int pixels, int channels, int depth);
  Bf16Kernels bf16;
  NarrowKernels narrow;
  void (*gradient_to_points)(const TileTransform&);  // From 4x4 to 6x6...
  void (*points_to_taps)(const TileTransform&);      // ...and from that to 3x3.
  void (*depthwise_weight_gradient)(const DepthwiseGradientRow&);
};

std::string_view name_of(InstructionSet set);

// The named instruction set, or for an empty name the best that this processor has. Throws if it cannot run.
InstructionSet choose_instruction_set(std::string_view name);

// Whether the processor has instructions for the bf16 kernels of this set. Other sets emulate them, slowly.
bool has_bf16(InstructionSet set);

// Whether the processor has the dot product of bytes for this set's vectors.
bool has_int8(InstructionSet set);

// Whether a core streams from the shared cache fast enough for blocks to outgrow its own L2.
bool has_fast_l3();

const KernelSet& kernels_for(InstructionSet set);

// The AVX-512 kernels with their bf16 product on AMX, or null if the processor or the system does not allow
// it.
const KernelSet* amx_kernels();

// For the activations that are too rare to have vector code.
void activate_values(Activation activation, float* values, int count);

}  // namespace duskdet::cpu
