// Finds the boxes that may overlap a box by more than a threshold, without trying them all.
//
// A box is filed under its centre, in a grid whose cells are the next power of two above its longer side. Two
// boxes with an IoU above t differ in that side by less than a factor of 1 / t, so a search needs a few cells
// of a few grids. All cells share one hash table of linked lists.
#pragma once

#include "math/box.h"

namespace duskdet::cuda {

class BoxGrid {
 public:
  // `memory` has two ints for each of at most `capacity` boxes.
  __device__ BoxGrid(int* memory, int capacity, float threshold)
      : heads_(memory), next_(memory + capacity), capacity_(capacity), ratio_(0.999f * threshold) {}

  // About how many cells a search looks into.
  __device__ float search_cost() const { return 2 * (1 / ratio_ + 2) * (1 / ratio_ + 2); }

  // For the whole block to call.
  __device__ void clear() const {
    for (int i = threadIdx.x; i < capacity_; i += blockDim.x) heads_[i] = kEnd;
  }

  __device__ void add(const Box& box, int number) const {
    if (!can_overlap(box)) return;
    const int level = level_of(fmaxf(box.w, box.h));
    next_[number] = atomicExch(head(level, cell_of(box.x, level), cell_of(box.y, level)), number);
  }

  // Whether test(number) holds for any box nearby.
  template <class Test>
  __device__ bool any_near(const Box& box, const Test& test) const {
    if (!can_overlap(box)) return false;
    const float side = fmaxf(box.w, box.h);
    for (int level = level_of(side * ratio_); level <= level_of(side / ratio_); ++level) {
      const float reach = ldexpf(0.5f, level);
      const int left = cell_of(box.left() - reach, level), right = cell_of(box.right() + reach, level);
      const int top = cell_of(box.top() - reach, level), bottom = cell_of(box.bottom() + reach, level);
      for (int y = top; y <= bottom; ++y) {
        for (int x = left; x <= right; ++x) {
          for (int number = *head(level, x, y); number != kEnd; number = next_[number]) {
            if (test(number)) return true;
          }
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
  __device__ static int level_of(float side) { return ilogbf(fmaxf(side, 0x1p-20f)) + 1; }

  __device__ static int cell_of(float position, int level) {
    return __float2int_rd(fminf(fmaxf(ldexpf(position, -level), -0x1p30f), 0x1p30f));
  }

  __device__ int* head(unsigned level, unsigned x, unsigned y) const {
    return heads_ + __umulhi(x * 0x9e3779b1u + y * 0x85ebca77u + level * 0xc2b2ae3du, capacity_);
  }

  int *heads_, *next_;
  int capacity_;
  float ratio_;  // A little below the threshold, to cover rounding.
};

}  // namespace duskdet::cuda
