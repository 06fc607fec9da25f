// The loss of a [yolo] slot under task-aligned assignment. Unlike Darknet's, its gradients are derivatives.
#pragma once

#include <cmath>

#include "training/loss/assignment.h"
#include "training/loss/dual.h"

namespace duskdet {

// 1 - GIoU (Rezatofighi et al., 2019), and its derivatives by the box's x, y, w and h.
DUSKDET_PORTABLE_CALL inline Dual giou_loss(const Box& box, const Box& truth) {
  const Dual x(box.x, 0), y(box.y, 1), w(box.w, 2), h(box.h, 3);
  const Dual left = x - 0.5f * w, right = x + 0.5f * w, top = y - 0.5f * h, bottom = y + 0.5f * h;
  const Dual intersection = maximum(minimum(right, truth.right()) - maximum(left, truth.left()), 0.f) *
                            maximum(minimum(bottom, truth.bottom()) - maximum(top, truth.top()), 0.f);
  const Dual united = w * h + truth.w * truth.h - intersection;
  const Dual hull = (maximum(right, truth.right()) - minimum(left, truth.left())) *
                    (maximum(bottom, truth.bottom()) - minimum(top, truth.top()));
  return 2.f - intersection / united - united / hull;
}

template <class Value>
class AlignedSlot {
 public:
  // `entries` and `gradients` are those of this slot.
  DUSKDET_PORTABLE AlignedSlot(const TrainedHead& head, const AlignedRules& rules, int cell, int slot,
                               const Value* entries, float* gradients)
      : head_(head),
        rules_(rules),
        reader_(head.layout, {entries}),
        cell_(cell),
        slot_(slot),
        gradients_(gradients) {}

  // Returns the loss.
  DUSKDET_PORTABLE float write_gradients(const Assignment& assignment) {
    for (int entry = 0; entry < 4; ++entry) gradients_[entry] = 0;
    if (!assignment.truth) return write_score_gradients(-1, 0);
    return write_score_gradients(head_.class_rule(assignment.truth->class_id).target, assignment.target) +
           write_box_gradients(assignment.truth->box, rules_.box_gain * assignment.target);
  }

 private:
  static constexpr float kTiny = 1e-7f;

  // From the gradient of a logit to that of its entry, which with `new_coords` has been through the logistic.
  DUSKDET_PORTABLE float of_entry(float of_logit, float probability) const {
    return entries_are_logits(head_.layout) ? of_logit
                                            : of_logit / fmaxf(probability * (1 - probability), kTiny);
  }

  DUSKDET_PORTABLE static float cross_entropy(float p, float target) {
    return -(target > 0 ? target * logf(fmaxf(p, kTiny)) : 0) - (1 - target) * logf(fmaxf(1 - p, kTiny));
  }

  // Binary cross-entropy of each class's score, which is the product that detection ranks by.
  // By that alone, every class's probability can rise to 1, where no gradient parts them again. So an
  // object's slots also push the wrong classes' own probabilities down.
  DUSKDET_PORTABLE float write_score_gradients(int class_id, float target) {
    const float objectness = reader_.objectness();
    float* const class_gradients = gradients_ + head_.layout.first_class_entry();
    float loss = 0, of_objectness = 0;
    for (int k = 0; k < head_.layout.classes; ++k) {
      const float probability = reader_.probability(k), score = objectness * probability;
      const float wanted = k == class_id ? target : 0;
      const float error = (wanted - score) / fmaxf(1 - score, kTiny);
      const float wrongness = k == class_id ? 0 : target;
      class_gradients[k] = of_entry(error * (1 - probability) - wrongness * probability, probability);
      of_objectness += error * (1 - objectness);
      loss += cross_entropy(score, wanted);
      if (wrongness > 0) loss += wrongness * cross_entropy(probability, 0);
    }
    gradients_[head_.layout.objectness_entry()] = of_entry(of_objectness, objectness);
    return loss;
  }

  DUSKDET_PORTABLE_CALL float write_box_gradients(const Box& truth, float weight) {
    const Box box = reader_.box(cell_, head_.grid, head_.anchor(head_.anchor_of_slot(slot_)), head_.network);
    const Dual loss = giou_loss(box, truth);
    const float derivatives[] = {centre_derivative(0, head_.grid.width),
                                 centre_derivative(1, head_.grid.height), size_derivative(2, box.w),
                                 size_derivative(3, box.h)};
    for (int i = 0; i < 4; ++i) gradients_[i] = -weight * loss.derivatives[i] * derivatives[i];
    return weight * loss.value;
  }

  // Of the box's numbers, by their entries.
  DUSKDET_PORTABLE float centre_derivative(int entry, int cells) const {
    const float scale = scale_xy_of(head_.layout),
                squashed = (reader_.activated(entry) + (scale - 1) / 2) / scale;
    return (entries_are_logits(head_.layout) ? squashed * (1 - squashed) : 1) * scale /
           static_cast<float>(cells);
  }
  DUSKDET_PORTABLE float size_derivative(int entry, float size) const {
    return entries_are_logits(head_.layout) ? size : 2 * size / reader_.activated(entry);
  }

  const TrainedHead& head_;
  const AlignedRules& rules_;
  RawSlot<Value> reader_;
  int cell_, slot_;
  float* gradients_;
};

}  // namespace duskdet
