// Finds the boxes that may overlap a box by more than a threshold, without trying them all.
//
// A box is filed under its centre, in a grid whose cells are the next power of two above its longer side. Two
// boxes with an IoU above t differ in that side by less than a factor of 1 / t, so a search needs a few cells
// of a few grids. All cells share one hash table of linked lists. At a low threshold, a large box covers
// many cells of a fine grid. If those outnumber the boxes in that grid, it tries the boxes instead.
#pragma once

#include "math/box.h"

namespace duskdet::cuda {

class BoxGrid {
 public:
  static constexpr int kFirstLevel = -19, kLevels = 120;  // A cell's side is two to the power of its level.

  struct Levels {
    int heads[kLevels], counts[kLevels];
  };

  // `memory` has three ints for each of at most `capacity` boxes.
  __device__ BoxGrid(Levels& levels, int* memory, int capacity, float threshold)
      : levels_(levels),
        heads_(memory),
        next_in_cell_(memory + capacity),
        next_in_level_(memory + 2 * capacity),
        capacity_(capacity),
        ratio_(0.999f * threshold) {}

  // For the whole block to call.
  __device__ void clear() const {
    for (int i = threadIdx.x; i < capacity_; i += blockDim.x) heads_[i] = kEnd;
    for (int i = threadIdx.x; i < kLevels; i += blockDim.x) levels_.heads[i] = kEnd, levels_.counts[i] = 0;
  }

  __device__ void add(const Box& box, int number) const {
    if (!can_overlap(box)) return;
    const int level = level_of(fmaxf(box.w, box.h));
    next_in_cell_[number] = atomicExch(head(level, cell_of(box.x, level), cell_of(box.y, level)), number);
    next_in_level_[number] = atomicExch(&levels_.heads[level - kFirstLevel], number);
    atomicAdd(&levels_.counts[level - kFirstLevel], 1);
  }

  // Whether test(number) holds for any box nearby.
  template <class Test>
  __device__ bool any_near(const Box& box, const Test& test) const {
    if (!can_overlap(box)) return false;
    const auto any_in = [&](int number, const int* next) {
      while (number != kEnd && !test(number)) number = next[number];
      return number != kEnd;
    };
    const float side = fmaxf(box.w, box.h);
    for (int level = level_of(side / ratio_); level >= level_of(side * ratio_); --level) {
      const int count = levels_.counts[level - kFirstLevel];
      if (count == 0) continue;
      const float reach = ldexpf(0.5f, level);
      const int left = cell_of(box.left() - reach, level), right = cell_of(box.right() + reach, level);
      const int top = cell_of(box.top() - reach, level), bottom = cell_of(box.bottom() + reach, level);
      if ((std::int64_t{right} - left + 1) * (std::int64_t{bottom} - top + 1) >= count) {
        if (any_in(levels_.heads[level - kFirstLevel], next_in_level_)) return true;
        continue;
      }
      for (int y = top; y <= bottom; ++y) {
        for (int x = left; x <= right; ++x) {
          if (any_in(*head(level, x, y), next_in_cell_)) return true;
        }
      }
    }
    return false;
  }

 private:
  static constexpr int kEnd = -1;

  __device__ static bool can_overlap(const Box& box) {
    return box.w > 0 && box.h > 0 && isfinite(box.x + box.y + box.w * box.h) &&
           fmaxf(box.w, box.h) < 0x1p100f;
  }

  // Below the least side, the rounding of a box's edges decides its overlaps.
  __device__ static int level_of(float side) { return ilogbf(fminf(fmaxf(side, 0x1p-20f), 0x1p99f)) + 1; }

  __device__ static int cell_of(float position, int level) {
    return __float2int_rd(fminf(fmaxf(ldexpf(position, -level), -0x1p30f), 0x1p30f));
  }

  __device__ int* head(unsigned level, unsigned x, unsigned y) const {
    return heads_ + __umulhi(x * 0x9e3779b1u + y * 0x85ebca77u + level * 0xc2b2ae3du, capacity_);
  }

  Levels& levels_;
  int *heads_, *next_in_cell_, *next_in_level_;
  int capacity_;
  float ratio_;  // A little below the threshold, to cover rounding.
};

}  // namespace duskdet::cuda
