// The product of weight_gradient.h on Hopper.
//
// Both operands come by the tensor memory accelerator, in panels: a step's pixels by one block of channels.
// wgmma reads them transposed. A warpgroup multiplies one panel of the gradient by a strip of the input's.
// As in the forward convolution, three taps side by side can share a patch. Their panels then overlap, each
// a row further down, and the gradient is read with a margin of zeros.
#pragma once

#include <optional>

#include "training/weight_gradient.h"

namespace duskdet::cuda {

struct WarpgroupGradientPlan {
  static constexpr int kStepPixels = 64, kPanelFilters = 64, kPanelBytes = kStepPixels * kPanelFilters * 2;
  static constexpr int kMaxStages = 8, kBarrierBytes = 16 * kMaxStages;
  // compute-sanitizer takes panels that overlap for one dense matrix. With this much behind the ring, even
  // that lies in the block's memory.
  static constexpr int kSpareBytes = 4096;

  // As far as the registers go.
  DUSKDET_PORTABLE static constexpr int max_warpgroups(int strip_columns) {
    return strip_columns > 128 ? 3 : 4;
  }

  bool shares;
  Size positions;  // Per image, the margin included.
  int depth, channel_blocks;
  int panels;  // Of the input: by row of the window, then block of channels, then column of the window.
  int strip_panels;
  int down, across;  // A block's warpgroups, along the filters and along the strips.
  int tiles_down, tiles_across;
  int steps, splits, steps_per_split;
  int patch_pixels, patch_bytes, stage_bytes, stages;

  DUSKDET_PORTABLE int patches_per_strip() const { return shares ? 1 : strip_panels; }
};

// Empty for a product that is better left to mma.sync.
std::optional<WarpgroupGradientPlan> plan_warpgroup_gradient(const WeightGradientGemm& product,
                                                             const DeviceProperties& device);

// As `multiply_by_splits`, with the plan's splits.
Launch multiply_by_warpgroups(const WeightGradientGemm& product, const WarpgroupGradientPlan& plan,
                              DevicePointer<float> sums, const DeviceProperties& device);

}  // namespace duskdet::cuda
