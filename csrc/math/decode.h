// From the tensor that feeds a head to boxes and scores, for any kind of head.
#pragma once

#include <cmath>
#include <cstdint>

#include "math/activation.h"
#include "math/heads.h"

namespace duskdet {

DUSKDET_PORTABLE Size grid_of(const HeadLayout& head, Shape input) {
  return head.visit([&](const auto& kind) { return heads::grid_of(kind, input); });
}

DUSKDET_PORTABLE int slots_per_image(const HeadLayout& head, Shape input) {
  const Size grid = grid_of(head, input);
  return grid.width * grid.height * head.slots;
}

// Where entry `entry` of a slot lies within one image of a channels-last tensor.
DUSKDET_PORTABLE std::int64_t entry_offset(const HeadLayout& head, Shape input, int stride, int cell,
                                           int slot, int entry) {
  return head.visit(
      [&](const auto& kind) { return heads::offset_of(kind, head, input, stride, {cell, slot, entry}); });
}

DUSKDET_PORTABLE heads::Entry role_of(const HeadLayout& head, int entry) {
  if (entry >= head.first_class_entry()) return heads::Entry::kClass;
  if (entry == head.objectness_entry()) return heads::Entry::kObjectness;
  const int step = head.coordinate_step();
  if (entry == 0 || entry == step) return heads::Entry::kOffset;
  return entry == 2 * step || entry == 3 * step ? heads::Entry::kSize : heads::Entry::kUncertainty;
}

DUSKDET_PORTABLE heads::EntryActivation activation_of(const HeadLayout& head, heads::Entry entry) {
  return head.visit([&](const auto& kind) { return heads::activation_of(kind, entry); });
}

DUSKDET_PORTABLE bool entries_are_logits(const HeadLayout& head) {
  return activation_of(head, heads::Entry::kObjectness).function == heads::EntryActivation::kLogistic;
}

DUSKDET_PORTABLE bool has_class_softmax(const HeadLayout& head) {
  return activation_of(head, heads::Entry::kClass).function == heads::EntryActivation::kSoftmax;
}

// How many cells wide the range of a box's point is.
DUSKDET_PORTABLE float scale_xy_of(const HeadLayout& head) {
  return activation_of(head, heads::Entry::kOffset).scale;
}

DUSKDET_PORTABLE bool objectness_bounds_score(const HeadLayout& head) {
  return head.visit([](const auto& kind) { return heads::objectness_bounds_score(kind); });
}

// A slot whose raw objectness entry is below this cannot pass `threshold`: a test with no exponential.
DUSKDET_PORTABLE float objectness_floor(const HeadLayout& head, float threshold) {
  if (!objectness_bounds_score(head) || threshold <= 0) return -INFINITY;
  if (!entries_are_logits(head)) return threshold;
  const float reachable = fminf(threshold, 0.999f);
  return logf(reachable / (1 - reachable)) - 0.01f;  // The margin covers rounding.
}

// Reads one slot. `Entries` is a function from an entry's number to its raw value.
template <class Entries>
class SlotReader {
 public:
  DUSKDET_PORTABLE SlotReader(const HeadLayout& head, Entries entries) : head_(head), entries_(entries) {
    if (!has_class_softmax(head)) return;
    const int first = head.first_class_entry();
    for (int k = 0; k < head.classes; ++k) largest_ = fmaxf(largest_, entries(first + k));
    for (int k = 0; k < head.classes; ++k) exponential_sum_ += expf(entries(first + k) - largest_);
  }

  // An entry as the head's own output tensor holds it.
  DUSKDET_PORTABLE float activated(int entry) const { return activated(entry, role_of(head_, entry)); }

  DUSKDET_PORTABLE float objectness() const {
    return activated(head_.objectness_entry(), heads::Entry::kObjectness);
  }
  DUSKDET_PORTABLE float probability(int class_id) const {
    return activated(head_.first_class_entry() + class_id, heads::Entry::kClass);
  }

  // What multiplies a class's probability to give its score.
  DUSKDET_PORTABLE float confidence() const {
    return objectness() * head_.visit([this](const auto& kind) { return heads::certainty_of(kind, *this); });
  }

  // In fractions of the network's input.
  DUSKDET_PORTABLE Box box(int cell, Size grid, Anchor anchor, Size network) const {
    const int step = head_.coordinate_step();
    const auto position = [&](int entry, int index, int cells) {
      return (static_cast<float>(index) + activated(entry, heads::Entry::kOffset)) /
             static_cast<float>(cells);
    };
    const Box raw{position(0, cell % grid.width, grid.width), position(step, cell / grid.width, grid.height),
                  entries_(2 * step), entries_(3 * step)};
    return head_.visit([&](const auto& kind) { return heads::box_of(kind, raw, {anchor, grid, network}); });
  }

 private:
  DUSKDET_PORTABLE float activated(int entry, heads::Entry role) const {
    const heads::EntryActivation activation = activation_of(head_, role);
    const float raw = entries_(entry);
    if (role == heads::Entry::kClass && activation.function == heads::EntryActivation::kSoftmax)
      return expf(raw - largest_) / exponential_sum_;
    const float value = activation.function == heads::EntryActivation::kLogistic ? logistic(raw) : raw;
    return role == heads::Entry::kOffset ? value * activation.scale - (activation.scale - 1) / 2 : value;
  }

  const HeadLayout& head_;
  Entries entries_;
  float largest_ = -INFINITY, exponential_sum_ = 0;
};

}  // namespace duskdet
