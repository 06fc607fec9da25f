// One slot of a head in training. Each slot finds its own truths, so all can be worked at once, and still
// meets them in their order.
#pragma once

#include <cmath>
#include <cstdint>

#include "math/decode.h"
#include "training/loss/config.h"

namespace duskdet {

struct Truth {
  Box box;
  int class_id = 0;
};

struct TrainedHead {
  HeadLayout layout;
  LossRules rules;
  std::uintptr_t anchors = 0, mask = 0, classes = 0;  // Arrays in the memory of the device that trains.
  int anchor_count = 0;
  Size grid, network;

  DUSKDET_PORTABLE Anchor anchor(int index) const { return reinterpret_cast<const Anchor*>(anchors)[index]; }
  DUSKDET_PORTABLE int anchor_of_slot(int slot) const { return reinterpret_cast<const int*>(mask)[slot]; }
  DUSKDET_PORTABLE ClassRule class_rule(int id) const {
    return reinterpret_cast<const ClassRule*>(classes)[id];
  }
};

struct ImageTruths {
  const Truth *first, *last;

  DUSKDET_PORTABLE const Truth* begin() const { return first; }
  DUSKDET_PORTABLE const Truth* end() const { return last; }
};

// A slot's share of the printed loss.
struct SlotCost {
  float squares = 0;
  float iou_loss = 0, assignments = 0;
};

template <class Value>
struct RawEntries {
  const Value* first;

  DUSKDET_PORTABLE float operator()(int entry) const { return static_cast<float>(first[entry]); }
};

// The rules read entries in many places. Calls keep the kernel small.
template <class Value>
class RawSlot {
 public:
  DUSKDET_PORTABLE RawSlot(const HeadLayout& head, RawEntries<Value> entries)
      : head_(head), reader_(head, entries) {}

  DUSKDET_PORTABLE_CALL float activated(int entry) const { return reader_.activated(entry); }
  DUSKDET_PORTABLE float objectness() const { return activated(head_.objectness_entry()); }
  DUSKDET_PORTABLE float probability(int class_id) const {
    return activated(head_.first_class_entry() + class_id);
  }
  DUSKDET_PORTABLE Box box(int cell, Size grid, Anchor anchor, Size network) const {
    return reader_.box(cell, grid, anchor, network);
  }

 private:
  const HeadLayout& head_;
  SlotReader<RawEntries<Value>> reader_;
};

// The cell that holds a point. One on the far edge belongs to the last cell.
DUSKDET_PORTABLE int cell_at(float x, float y, Size grid) {
  const auto index = [](float position, int cells) {
    return static_cast<int>(
        fminf(fmaxf(position * static_cast<float>(cells), 0), static_cast<float>(cells - 1)));
  };
  return index(y, grid.height) * grid.width + index(x, grid.width);
}

// An anchor as a box at the origin. `unit` is what a whole image measures in the anchor's units.
DUSKDET_PORTABLE Box anchor_shape(Anchor anchor, Size unit) {
  return {0, 0, anchor.width / static_cast<float>(unit.width),
          anchor.height / static_cast<float>(unit.height)};
}

struct Match {
  const Truth* truth = nullptr;
  float overlap = 0;
};

DUSKDET_PORTABLE Match best_match(const Box& box, ImageTruths truths, int classes) {
  Match best;
  for (const Truth& truth : truths) {
    const float overlap = iou(box, truth.box);
    if (overlap > best.overlap && truth.class_id < classes) best = {&truth, overlap};
  }
  return best;
}

// What the focal loss multiplies the class gradients by, given the probability of the true class.
DUSKDET_PORTABLE float focal_weight(float probability) {
  const float q = probability + 1e-15f;
  return 0.5f * (1 - q) * (1 - q - 2 * q * logf(q));
}

DUSKDET_PORTABLE float sum_of_squares(const float* values, int first, int end) {
  float sum = 0;
  for (int i = first; i < end; ++i) sum += values[i] * values[i];
  return sum;
}

}  // namespace duskdet
