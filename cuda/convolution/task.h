// A forward convolution to be run, and the ways of running it.
#pragma once

#include <compare>

#include "device/pointer.h"
#include "graph/ops.h"

namespace duskdet::cuda {

// Tensor-core kernels handle filters in bands of this many.
inline constexpr int kFilterBand = 32;

// output = final_activation(activation(input * filters + bias) + residual)
struct ConvolutionTask {
  Tensor input, output;
  Window window;
  int groups = 1;
  Activation activation = Activation::kLinear;        // One for which `is_fusable` holds.
  Activation final_activation = Activation::kLinear;  // One for which `is_fusable_after_sum` holds.
  Tensor residual;                                    // Optional. It may be the output itself.

  // Optional, without a residual: takes the filters that follow the output's, which must be whole bands.
  Tensor second_output;

  // Without a residual: `output` is twice as high and wide, and takes each result four times.
  bool upsamples = false;

  // Only for the stem, with a rectifier: `output` is half as high and wide, and takes the largest of four.
  bool pools = false;

  // A hint to the dense kernels: begin at the last pixel. What the kernel before wrote last is still in the
  // L2 cache.
  bool runs_backwards = false;

  // Only for wgmma, whose kernel then does more with the results. See convolution.h.
  int follower_filters = 0;
  bool sums_moments = false;

  // Of the tensors that hold bytes.
  ValueType output_type, second_output_type, residual_type;

  // Optional: set to 1 if a 16-bit result is not finite.
  DevicePointer<int> overflow;

  // Of the products. The other tensors have it too, except that with bytes any of them may be fp16, and that
  // a stem in fp16 may write bytes.
  ElementType type() const { return input.type; }
  bool is_quantized() const { return type() == ElementType::kUint8; }
  bool writes_bytes() const {
    return output.type == ElementType::kUint8 || second_output.type == ElementType::kUint8;
  }

  // Tensor cores take two bytes in the place of each 16-bit value. So what plans, packs and fetches their
  // operands sees a tensor of bytes as one of half as many 16-bit values.
  Tensor fetched_input() const {
    if (!is_quantized()) return input;
    const auto [n, c, h, w] = input.shape;
    return {input.data, {n, ceil_div(c, 2), h, w}, input.stride / 2, ElementType::kFp16};
  }

  int filters() const { return output.shape.c + second_output.shape.c; }
  Shape result_shape() const {
    const int scale = upsamples ? 2 : 1;
    return {output.shape.n, filters(), output.shape.h / scale, output.shape.w / scale};
  }

  // The bytes of the maps that are read and written.
  double traffic() const {
    const auto results = static_cast<double>(result_shape().values() * bytes_of(output.type));
    return static_cast<double>(input.shape.values() * bytes_of(type())) + results * (residual.data ? 2 : 1);
  }
};

bool is_fusable(Activation activation);
bool is_fusable_after_sum(Activation activation);

enum class Algorithm {
  kWarpgroup,  // Implicit GEMM with wgmma and the tensor memory accelerator: Hopper.
  kWarp,       // Implicit GEMM with mma.sync: any card.
  kStem,       // Up to four channels, as in an image, up to twelve taps, and no residual.
  kDepthwise,
  kFp32,  // Implicit GEMM without tensor cores.
};

// Which taps of a window are served by one load of the input into shared memory.
enum class Sharing { kNone, kRow, kWindow };

struct Tactic {
  Algorithm algorithm = Algorithm::kFp32;
  int tile_pixels = 0, tile_filters = 0;

  // For kWarpgroup and kWarp:
  int split = 1;  // Blocks or warps that share a tile, each summing a part of the channels.
  Sharing sharing = Sharing::kNone;
  int occupancy = 1;  // Blocks that fit on a multiprocessor.

  // For kWarp:
  int warps = 0;
  bool stages_in_registers = false;  // In place of cp.async.

  auto operator<=>(const Tactic&) const = default;
};

}  // namespace duskdet::cuda
