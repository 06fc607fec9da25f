// The gradients of [yolo] and [Gaussian_yolo]. Darknet writes them directly: no loss is differentiated.
#pragma once

#include <cfloat>
#include <cmath>

#include "training/loss/iou_gradient.h"
#include "training/loss/slot.h"

namespace duskdet {

template <class Value>
class YoloSlot {
 public:
  // `entries` and `gradients` are those of this slot. The gradients start at 0.
  DUSKDET_PORTABLE YoloSlot(const TrainedHead& head, int cell, int slot, const Value* entries,
                            float* gradients)
      : head_(head),
        rules_(head.rules),
        reader_(head.layout, {entries}),
        cell_(cell),
        anchor_(head.anchor_of_slot(slot)),
        box_(reader_.box(cell, head.grid, head.anchor(anchor_), head.network)),
        gradients_(gradients),
        class_gradients_(gradients + head.layout.first_class_entry()) {}

  DUSKDET_PORTABLE SlotCost write_gradients(ImageTruths truths) {
    const int entries = head_.layout.entries(), objectness = head_.layout.objectness_entry();
    const Match match = best_match(box_, truths, head_.layout.classes);
    write_gradients_by_match(match);
    SlotCost cost;
    for (const Truth& truth : truths) {
      if (!is_assigned(truth)) continue;
      assign(truth);
      cost.iou_loss +=
          1 - (rules_.iou_kind == IouKind::kGiou ? generalized_iou(box_, truth.box) : iou(box_, truth.box));
      ++cost.assignments;
    }
    // Most slots are background. They leave their other entries unread, which on a GPU lie far apart.
    if (cost.assignments == 0 && !lies_on_truth(match))
      return {.squares = object_gradient() * object_gradient()};
    if (gaussian() || (rules_.shape_iou_threshold < 1 && object_gradient() != 0)) share_box_gradients();
    cost.squares = sum_of_squares(gradients_, rules_.cost_includes_iou ? objectness : 0, entries);
    return cost;
  }

 private:
  static constexpr float kConfidentClass = 0.25f;

  DUSKDET_PORTABLE bool gaussian() const { return head_.layout.is<GaussianHead>(); }
  DUSKDET_PORTABLE float& object_gradient() { return gradients_[head_.layout.objectness_entry()]; }
  DUSKDET_PORTABLE int target_class(const Truth& truth) const {
    return head_.class_rule(truth.class_id).target;
  }
  DUSKDET_PORTABLE float weight_of(const Truth& truth) const {
    return head_.class_rule(target_class(truth)).weight;
  }

  // How far the point that the head predicts lies from a box's centre, as a share of its size.
  DUSKDET_PORTABLE float point_offset() const {
    const GaussianHead* const kind = head_.layout.as<GaussianHead>();
    return kind ? heads::offset_from_centre(kind->point) : 0;
  }

  DUSKDET_PORTABLE Box at_point(const Box& box) const {
    return {box.x + point_offset() * box.w, box.y + point_offset() * box.h, box.w, box.h};
  }

  DUSKDET_PORTABLE bool has_confident_class() const {
    for (int k = 0; k < head_.layout.classes; ++k) {
      if (reader_.probability(k) > kConfidentClass) return true;
    }
    return false;
  }

  DUSKDET_PORTABLE bool lies_on_truth(Match match) const {
    return match.truth && match.overlap > fminf(rules_.ignore_threshold, rules_.truth_threshold);
  }

  // A slot is background, unless its box already lies on a truth.
  DUSKDET_PORTABLE void write_gradients_by_match(Match match) {
    const float objectness = reader_.objectness(), squared = match.overlap * match.overlap;
    const bool smooth = rules_.smooth_objectness;
    object_gradient() = -rules_.object_weight * objectness;
    if (!lies_on_truth(match)) return;
    if (match.overlap > rules_.ignore_threshold && has_confident_class()) {
      object_gradient() =
          smooth ? rules_.object_weight * ((gaussian() ? squared : match.overlap) - objectness) : 0;
      if (smooth && gaussian()) write_class_gradients(*match.truth);
    }
    if (match.overlap > rules_.truth_threshold) {
      object_gradient() = rules_.object_weight * ((smooth ? squared : 1) - objectness);
      write_class_gradients(*match.truth);
      const int k = target_class(*match.truth);
      if (smooth) class_gradients_[k] = weight_of(*match.truth) * (squared - reader_.probability(k));
      write_box_gradient(*match.truth);
    }
  }

  DUSKDET_PORTABLE bool is_assigned(const Truth& truth) const {
    const Box point = at_point(truth.box), shape{0, 0, truth.box.w, truth.box.h};
    if (cell_at(point.x, point.y, head_.grid) != cell_ || truth.class_id >= head_.layout.classes)
      return false;
    int best = 0;
    float best_fit = 0;
    for (int anchor = 0; anchor < head_.anchor_count; ++anchor) {
      const float fit = iou(anchor_shape(head_.anchor(anchor), head_.network), shape);
      if (fit > best_fit) best = anchor, best_fit = fit;
    }
    const Box own = anchor_shape(head_.anchor(anchor_), head_.network);
    return best == anchor_ || (rules_.shape_iou_threshold < 1 &&
                               shape_iou(own, shape, rules_.shape_iou_kind) > rules_.shape_iou_threshold);
  }

  DUSKDET_PORTABLE void assign(const Truth& truth) {
    write_box_gradient(truth);
    if (!rules_.smooth_objectness || gaussian() || object_gradient() == 0) {
      object_gradient() = weight_of(truth) * rules_.object_weight * (1 - reader_.objectness());
    }
    write_class_gradients(truth);
  }

  DUSKDET_PORTABLE_CALL void write_class_gradients(const Truth& truth) {
    const int target = target_class(truth);
    const float absent = rules_.label_smoothing / 2, present = 1 - absent;
    if (class_gradients_[gaussian() ? 0 : target] != 0) {  // Another truth came first.
      class_gradients_[target] = weight_of(truth) * (present - reader_.probability(target));
    } else if (rules_.focal) {
      const float weight = focal_weight(reader_.probability(target));
      for (int k = 0; k < head_.layout.classes; ++k) {
        class_gradients_[k] = weight * (static_cast<float>(k == target) - reader_.probability(k));
      }
    } else {
      for (int k = 0; k < head_.layout.classes; ++k) {
        class_gradients_[k] = (k == target ? present : absent) - reader_.probability(k);
      }
      class_gradients_[target] *= weight_of(truth) * rules_.class_weight;
    }
  }

  // What the four box entries, once activated, would be for this box.
  DUSKDET_PORTABLE Box encode(const Box& truth) const {
    const Box point = at_point(truth), anchor = anchor_shape(head_.anchor(anchor_), head_.network);
    const auto size = [&](float ratio) {
      return entries_are_logits(head_.layout) ? logf(ratio) : sqrtf(ratio / 4);
    };
    return {point.x * static_cast<float>(head_.grid.width) - static_cast<float>(cell_ % head_.grid.width),
            point.y * static_cast<float>(head_.grid.height) - static_cast<float>(cell_ / head_.grid.width),
            size(truth.w / anchor.w), size(truth.h / anchor.h)};
  }

  DUSKDET_PORTABLE Box iou_entry_gradient(const Box& truth) const {
    Box gradient = iou_loss_gradient(box_, truth, rules_.iou_kind);
    gradient.x += point_offset() * gradient.w;
    gradient.y += point_offset() * gradient.h;
    if (entries_are_logits(head_.layout)) {
      gradient.w *= expf(reader_.activated(2 * head_.layout.coordinate_step()));
      gradient.h *= expf(reader_.activated(3 * head_.layout.coordinate_step()));
    }
    return gradient;
  }

  DUSKDET_PORTABLE float bounded(float gradient) const {
    return fabsf(gradient) <= FLT_MAX ? fminf(fmaxf(gradient, -rules_.max_gradient), rules_.max_gradient) : 0;
  }

  DUSKDET_PORTABLE_CALL void write_box_gradient(const Truth& truth) {
    const float weight = weight_of(truth) * rules_.box_weight, smallness = 2 - truth.box.w * truth.box.h;
    const Box target = encode(truth.box),
              gradient = rules_.uses_iou_loss ? iou_entry_gradient(truth.box) : Box{};
    const float targets[] = {target.x, target.y, target.w, target.h},
                iou_gradients[] = {gradient.x, gradient.y, gradient.w, gradient.h};
    for (int i = 0; i < 4; ++i) {
      const int entry = i * head_.layout.coordinate_step();
      const float error = targets[i] - reader_.activated(entry);
      if (!gaussian()) {
        gradients_[entry] +=
            rules_.uses_iou_loss ? bounded(weight * iou_gradients[i]) : weight * smallness * error;
        continue;
      }
      const float spread = reader_.activated(entry + 1), variance = spread * spread;
      const float density = expf(-error * error / (2 * variance)) / (2.5066283f * (spread + 0.3f));
      const float strength = smallness / 2 * density / (density + 1e-9f);
      gradients_[entry] +=
          bounded(weight * (rules_.uses_iou_loss ? iou_gradients[i] : strength * error / variance));
      gradients_[entry + 1] += bounded(rules_.uncertainty_weight * strength *
                                       (error * error / (variance * spread) - 1 / (spread + 0.3f)));
    }
  }

  // A slot that several classes claim gets the mean of their gradients.
  DUSKDET_PORTABLE void share_box_gradients() {
    float claims = 0;
    for (int k = 0; k < head_.layout.classes; ++k) claims += static_cast<float>(class_gradients_[k] > 0);
    if (claims < 2) return;
    for (int entry = 0; entry < head_.layout.objectness_entry(); ++entry) gradients_[entry] /= claims;
  }

  const TrainedHead& head_;
  const LossRules& rules_;
  RawSlot<Value> reader_;
  int cell_, anchor_;
  Box box_;
  float *gradients_, *class_gradients_;
};

}  // namespace duskdet
