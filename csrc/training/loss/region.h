// The gradients of YOLOv2's [region].
#pragma once

#include <cmath>
#include <cstdint>

#include "training/loss/slot.h"

namespace duskdet {

template <class Value>
class RegionSlot {
 public:
  // `entries` and `gradients` are those of this slot, and the cell's other slots lie beside it. The gradients
  // start at 0.
  DUSKDET_PORTABLE RegionSlot(const TrainedHead& head, int cell, int slot, const Value* entries,
                              float* gradients)
      : head_(head),
        rules_(head.rules),
        reader_(head.layout, {entries}),
        entries_(entries),
        cell_(cell),
        slot_(slot),
        box_(reader_.box(cell, head.grid, head.anchor(slot), head.network)),
        gradients_(gradients) {}

  DUSKDET_PORTABLE SlotCost write_gradients(ImageTruths truths, std::int64_t images_seen) {
    if (!(best_match(box_, truths, head_.layout.classes).overlap > rules_.ignore_threshold)) {
      write_logistic_gradient(kObjectness, 0, rules_.background_weight);
    }
    if (images_seen < kWarmUpImages) write_box_gradient({0.5f, 0.5f, 0, 0}, kWarmUpWeight);
    for (const Truth& truth : truths) {
      if (is_assigned(truth)) assign(truth);
    }
    return {.squares = sum_of_squares(gradients_, 0, head_.layout.entries())};
  }

 private:
  static constexpr int kObjectness = 4;
  static constexpr std::int64_t kWarmUpImages = 12'800;  // So long, every box is drawn toward its anchor.
  static constexpr float kWarmUpWeight = 0.01f;

  DUSKDET_PORTABLE void write_logistic_gradient(int entry, float target, float weight) {
    const float value = reader_.activated(entry);
    gradients_[entry] = weight * (target - value) * value * (1 - value);
  }

  DUSKDET_PORTABLE void write_box_gradient(const Box& target, float weight) {
    write_logistic_gradient(0, target.x, weight);
    write_logistic_gradient(1, target.y, weight);
    gradients_[2] = weight * (target.w - reader_.activated(2));
    gradients_[3] = weight * (target.h - reader_.activated(3));
  }

  DUSKDET_PORTABLE bool is_assigned(const Truth& truth) const {
    if (cell_at(truth.box.x, truth.box.y, head_.grid) != cell_ || truth.class_id >= head_.layout.classes) {
      return false;
    }
    int best = 0;
    float best_fit = 0;
    for (int slot = 0; slot < head_.layout.slots; ++slot) {
      Box shape = anchor_shape(head_.anchor(slot), head_.grid);
      if (!rules_.match_anchors) {
        const RawEntries<Value> other{entries_ + (slot - slot_) * head_.layout.entries()};
        shape.w *= expf(other(2));
        shape.h *= expf(other(3));
      }
      const float fit = iou(shape, {0, 0, truth.box.w, truth.box.h});
      if (fit > best_fit) best = slot, best_fit = fit;
    }
    return best == slot_;
  }

  DUSKDET_PORTABLE void assign(const Truth& truth) {
    const Box anchor = anchor_shape(head_.anchor(slot_), head_.grid);
    const Size grid = head_.grid;
    write_box_gradient(
        {truth.box.x * static_cast<float>(grid.width) - static_cast<float>(cell_ % grid.width),
         truth.box.y * static_cast<float>(grid.height) - static_cast<float>(cell_ / grid.width),
         logf(truth.box.w / anchor.w), logf(truth.box.h / anchor.h)},
        rules_.box_weight);
    write_logistic_gradient(kObjectness, rules_.rescore ? iou(box_, truth.box) : 1, rules_.object_weight);
    // Without a softmax the class values are raw, and the focal weight needs a probability.
    const float confidence = fminf(fmaxf(reader_.probability(truth.class_id), 0), 1);
    const float weight = rules_.class_weight * (rules_.focal ? focal_weight(confidence) : 1);
    for (int k = 0; k < head_.layout.classes; ++k) {
      gradients_[kObjectness + 1 + k] =
          weight * (static_cast<float>(k == truth.class_id) - reader_.probability(k));
    }
  }

  const TrainedHead& head_;
  const LossRules& rules_;
  RawSlot<Value> reader_;
  const Value* entries_;
  int cell_, slot_;
  Box box_;
  float* gradients_;
};

}  // namespace duskdet
