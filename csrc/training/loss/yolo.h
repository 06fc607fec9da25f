// The deltas of [yolo] and [Gaussian_yolo]. Darknet writes them directly: no loss is differentiated.
#pragma once

#include <cfloat>
#include <cmath>

#include "training/loss/iou_gradient.h"
#include "training/loss/slot.h"

namespace duskdet {

template <class Value>
class YoloSlot {
 public:
  // `entries` and `deltas` are those of this slot.
  DUSKDET_PORTABLE YoloSlot(const TrainedHead& head, int cell, int slot, const Value* entries, float* deltas)
      : head_(head),
        rules_(head.rules),
        reader_(head.layout, {entries}),
        cell_(cell),
        anchor_(head.anchor_of_slot(slot)),
        box_(reader_.box(cell, head.grid, head.anchor(anchor_), head.network)),
        deltas_(deltas),
        class_deltas_(deltas + head.layout.first_class_entry()) {}

  DUSKDET_PORTABLE SlotCost write_deltas(ImageTruths truths) {
    const int entries = head_.layout.entries(), objectness = head_.layout.objectness_entry();
    for (int entry = 0; entry < entries; ++entry) deltas_[entry] = 0;
    judge_by_overlap(best_match(box_, truths, head_.layout.classes));
    SlotCost cost;
    for (const Truth& truth : truths) {
      if (!is_assigned(truth)) continue;
      assign(truth);
      cost.overlap_loss +=
          1 - (rules_.overlap == Overlap::kGiou ? generalized_iou(box_, truth.box) : iou(box_, truth.box));
      ++cost.assignments;
    }
    if (gaussian() || (rules_.shape_threshold < 1 && object_delta() != 0)) share_box_deltas();
    cost.squares = sum_of_squares(deltas_, rules_.cost_shows_overlap ? objectness : 0, entries);
    return cost;
  }

 private:
  static constexpr float kConfidentClass = 0.25f;

  DUSKDET_PORTABLE bool gaussian() const { return head_.layout.kind == HeadKind::kGaussian; }
  DUSKDET_PORTABLE float& object_delta() { return deltas_[head_.layout.objectness_entry()]; }
  DUSKDET_PORTABLE int target_class(const Truth& truth) const {
    return head_.class_rule(truth.class_id).target;
  }
  DUSKDET_PORTABLE float weight_of(const Truth& truth) const {
    return head_.class_rule(target_class(truth)).weight;
  }

  // How far the point that the head predicts lies from a box's centre, as a share of its size.
  DUSKDET_PORTABLE float point_offset() const {
    return head_.layout.point == BoxPoint::kCenter    ? 0
           : head_.layout.point == BoxPoint::kLeftTop ? -0.5f
                                                      : 0.5f;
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

  // A slot is background, unless its box already lies on a truth.
  DUSKDET_PORTABLE void judge_by_overlap(Match match) {
    const float objectness = reader_.objectness(), squared = match.overlap * match.overlap;
    const bool smooth = rules_.smooth_objectness;
    object_delta() = -rules_.object_weight * objectness;
    if (!match.truth) return;
    if (match.overlap > rules_.ignore_threshold && has_confident_class()) {
      object_delta() =
          smooth ? rules_.object_weight * ((gaussian() ? squared : match.overlap) - objectness) : 0;
      if (smooth && gaussian()) pull_classes(*match.truth);
    }
    if (match.overlap > rules_.truth_threshold) {
      object_delta() = rules_.object_weight * ((smooth ? squared : 1) - objectness);
      pull_classes(*match.truth);
      const int k = target_class(*match.truth);
      if (smooth) class_deltas_[k] = weight_of(*match.truth) * (squared - reader_.probability(k));
      pull_box(*match.truth);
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
    return best == anchor_ || (rules_.shape_threshold < 1 &&
                               shape_fit(own, shape, rules_.shape_measure) > rules_.shape_threshold);
  }

  DUSKDET_PORTABLE void assign(const Truth& truth) {
    pull_box(truth);
    if (!rules_.smooth_objectness || gaussian() || object_delta() == 0) {
      object_delta() = weight_of(truth) * rules_.object_weight * (1 - reader_.objectness());
    }
    pull_classes(truth);
  }

  DUSKDET_PORTABLE_CALL void pull_classes(const Truth& truth) {
    const int target = target_class(truth);
    const float absent = rules_.label_smoothing / 2, present = 1 - absent;
    if (class_deltas_[gaussian() ? 0 : target] != 0) {  // Another truth came first.
      class_deltas_[target] = weight_of(truth) * (present - reader_.probability(target));
    } else if (rules_.focal) {
      const float weight = focal_weight(reader_.probability(target));
      for (int k = 0; k < head_.layout.classes; ++k) {
        class_deltas_[k] = weight * (static_cast<float>(k == target) - reader_.probability(k));
      }
    } else {
      for (int k = 0; k < head_.layout.classes; ++k) {
        class_deltas_[k] = (k == target ? present : absent) - reader_.probability(k);
      }
      class_deltas_[target] *= weight_of(truth) * rules_.class_weight;
    }
  }

  // What the four box entries, once activated, would be for this box.
  DUSKDET_PORTABLE Box encode(const Box& truth) const {
    const Box point = at_point(truth), anchor = anchor_shape(head_.anchor(anchor_), head_.network);
    const auto size = [&](float ratio) { return head_.layout.new_coords ? sqrtf(ratio / 4) : logf(ratio); };
    return {point.x * static_cast<float>(head_.grid.width) - static_cast<float>(cell_ % head_.grid.width),
            point.y * static_cast<float>(head_.grid.height) - static_cast<float>(cell_ / head_.grid.width),
            size(truth.w / anchor.w), size(truth.h / anchor.h)};
  }

  DUSKDET_PORTABLE Box pull_by_overlap(const Box& truth) const {
    Box pull = pull_on_box(box_, truth, rules_.overlap);
    pull.x += point_offset() * pull.w;
    pull.y += point_offset() * pull.h;
    if (!head_.layout.new_coords) {
      pull.w *= expf(reader_.activated(2 * head_.layout.coordinate_step()));
      pull.h *= expf(reader_.activated(3 * head_.layout.coordinate_step()));
    }
    return pull;
  }

  DUSKDET_PORTABLE float bounded(float delta) const {
    return fabsf(delta) <= FLT_MAX ? fminf(fmaxf(delta, -rules_.largest_delta), rules_.largest_delta) : 0;
  }

  DUSKDET_PORTABLE_CALL void pull_box(const Truth& truth) {
    const float weight = weight_of(truth) * rules_.box_weight, smallness = 2 - truth.box.w * truth.box.h;
    const Box target = encode(truth.box), pull = rules_.by_overlap ? pull_by_overlap(truth.box) : Box{};
    const float targets[] = {target.x, target.y, target.w, target.h},
                pulls[] = {pull.x, pull.y, pull.w, pull.h};
    for (int i = 0; i < 4; ++i) {
      const int entry = i * head_.layout.coordinate_step();
      const float error = targets[i] - reader_.activated(entry);
      if (!gaussian()) {
        deltas_[entry] += rules_.by_overlap ? bounded(weight * pulls[i]) : weight * smallness * error;
        continue;
      }
      const float spread = reader_.activated(entry + 1), variance = spread * spread;
      const float density = expf(-error * error / (2 * variance)) / (2.5066283f * (spread + 0.3f));
      const float strength = smallness / 2 * density / (density + 1e-9f);
      deltas_[entry] += bounded(weight * (rules_.by_overlap ? pulls[i] : strength * error / variance));
      deltas_[entry + 1] += bounded(rules_.uncertainty_weight * strength *
                                    (error * error / (variance * spread) - 1 / (spread + 0.3f)));
    }
  }

  // A slot that several classes claim gets the mean of their pulls.
  DUSKDET_PORTABLE void share_box_deltas() {
    float claims = 0;
    for (int k = 0; k < head_.layout.classes; ++k) claims += static_cast<float>(class_deltas_[k] > 0);
    if (claims < 2) return;
    for (int entry = 0; entry < head_.layout.objectness_entry(); ++entry) deltas_[entry] /= claims;
  }

  const TrainedHead& head_;
  const LossRules& rules_;
  RawSlot<Value> reader_;
  int cell_, anchor_;
  Box box_;
  float *deltas_, *class_deltas_;
};

}  // namespace duskdet
