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

  // Optional: set to 1 if a 16-bit result is not finite.
  DevicePointer<int> overflow;

  // Of the weights, and of all the tensors: no kernel converts between types.
  ElementType type() const { return input.type; }
  int filters() const { return output.shape.c + second_output.shape.c; }
  Shape result_shape() const {
    const int scale = upsamples ? 2 : 1;
    return {output.shape.n, filters(), output.shape.h / scale, output.shape.w / scale};
  }
};

bool is_fusable(Activation activation);
bool is_fusable_after_sum(Activation activation);

enum class Algorithm {
  kWarpgroup,  // Implicit GEMM with wgmma and the tensor memory accelerator: Hopper.
  kWarp,       // Implicit GEMM with mma.sync: any card.
  kStem,       // Up to four channels, as in an image, and up to twelve taps.
  kDepthwise,
  kFp32,  // Implicit GEMM without tensor cores.
};

// Which taps of a window are served by one load of the input into shared memory.
enum class Sharing { kNone, kRow, kWindow };

struct Tactic {
  Algorithm algorithm = Algorithm::kFp32;
  int tile_pixels = 0, tile_filters = 0;

  // For kWarpgroup:
  int split = 1;  // Blocks that share a tile, each summing a part of the channels.
  Sharing sharing = Sharing::kNone;
  int occupancy = 1;  // Blocks that fit on a multiprocessor.

  auto operator<=>(const Tactic&) const = default;
};

}  // namespace duskdet::cuda
