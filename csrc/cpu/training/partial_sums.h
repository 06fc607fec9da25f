#pragma once

#include <algorithm>
#include <cstddef>

#include "core/tensor.h"
#include "cpu/program/workspace.h"
#include "graph/ops.h"

namespace duskdet::cpu {

// A weight gradient as the sums over each split of a batch's pixels: [group][split][tap][channel][filter].
// Tasks fill them apart, and their number never depends on that of the threads.
class PartialSums {
 public:
  struct Extent {
    int groups, splits, taps;
    int channels, filters;  // Of one group.
  };

  // Grows `buffer` if need be.
  PartialSums(Extent extent, Buffer& buffer, int lanes);

  // Whole vectors fit between one channel and the next.
  int stride() const { return stride_; }
  std::ptrdiff_t tap_stride() const { return std::ptrdiff_t{extent_.channels} * stride_; }
  float* of(int group, int split) const {
    return data_ + (std::ptrdiff_t{group} * extent_.splits + split) * extent_.taps * tap_stride();
  }

  // In the order of Convolution::weights.
  void add_to(float* weight_gradients, Workspace& workspace) const;

 private:
  Extent extent_;
  int stride_;
  float* data_;
};

// One convolution's weight gradient, and what computing it may use. The views may have any strides.
struct WeightGradientTask {
  Convolution op;
  HostView<const float> input, gradient;
  Buffer& partial_sums;
  Workspace& workspace;
};

// The most tasks that are worth making.
inline constexpr int kWeightGradientTasks = 64;

// Blocks of equal size, a multiple of `step`, that cover `count` items.
struct EvenBlocks {
  int count, size, blocks;

  EvenBlocks(int items, int max_size, int step)
      : count(items),
        size(round_up(ceil_div(items, ceil_div(items, max_size)), step)),
        blocks(ceil_div(items, size)) {}

  int first(std::int64_t block) const { return static_cast<int>(block) * size; }
  int length(std::int64_t block) const { return std::min(size, count - first(block)); }
};

// Three ways to compute the sums.
PartialSums multiply_patches(const WeightGradientTask& task);
PartialSums multiply_depthwise(const WeightGradientTask& task);
bool suits_winograd_points(const Convolution& op, Shape input, Shape output);
PartialSums multiply_winograd_points(const WeightGradientTask& task);

}  // namespace duskdet::cpu
