// The gradients of a convolution's weights: sums[filter][(tap, channel)] is the sum over the pixels of
// gradient[pixel][filter] times patch[pixel][(tap, channel)]. The result is small and the pixels are many, so
// blocks split the pixels among them. A second kernel adds up the splits in a fixed order.
#pragma once

#include <cstdint>

#include "device/launch.h"
#include "device/pointer.h"
#include "graph/ops.h"

namespace duskdet::cuda {

struct WeightGradientGemm {
  static constexpr int kStepPixels = 32, kMaxStages = 4, kPlainTile = 64;

  Tensor input, gradient;
  Window window;
  int groups;

  // Groups that are not whole runs of channels are multiplied several at a time, as if they were dense.
  int bundles = 1, groups_per_bundle = 1;
  int filters = 0, channels = 0;  // Of a bundle, in whole runs.

  int tile_filters = 0, tile_columns = 0;
  int splits = 1, steps_per_split = 0;
  int shared_bytes = 0;  // Of a block's stages, in 16 bits.

  // A row of a stage holds one pixel's gradients and then its patch. An odd number of runs keeps ldmatrix
  // free of bank conflicts.
  DUSKDET_PORTABLE static constexpr int stage_row_values(int gradients, int patch) {
    return gradients + patch + kChannelRun;
  }

  int tiles() const { return ceil_div(filters, tile_filters) * ceil_div(columns(), tile_columns); }
  DUSKDET_PORTABLE int columns() const { return window.taps() * channels; }
  DUSKDET_PORTABLE std::int64_t sums() const { return std::int64_t{bundles} * filters * columns(); }
};

WeightGradientGemm plan_weight_gradient(Tensor input, Tensor gradient, Window window, int groups,
                                        const DeviceProperties& device);

// `sums` is [split][bundle][filter][column].
Launch multiply_by_splits(const WeightGradientGemm& product, DevicePointer<float> sums);

// Adds to `weight_gradients`, which are in the order of Convolution::weights.
Launch add_splits(const WeightGradientGemm& product, DevicePointer<const float> sums,
                  DevicePointer<float> weight_gradients);

}  // namespace duskdet::cuda
