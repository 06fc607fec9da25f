#pragma once

#include <cfloat>

namespace duskdet {

enum class IouKind { kIou, kGiou, kDiou, kCiou };

// The training keys of a head.
struct LossRules {
  float ignore_threshold = 0.5f;
  bool focal = false;

  // Yolo and Gaussian heads.
  float truth_threshold = 1;
  float shape_iou_threshold = 1;  // Anchors that fit a truth better than this are assigned, besides the best.
  IouKind shape_iou_kind = IouKind::kIou;
  bool uses_iou_loss = false;  // Boxes follow `iou_kind`, not the squared error of their entries.
  IouKind iou_kind = IouKind::kIou;
  float box_weight = 0.75f, object_weight = 1, class_weight = 1, uncertainty_weight = 1, gradient_weight = 1;
  float max_gradient = FLT_MAX;
  float label_smoothing = 0;
  bool smooth_objectness = false;
  bool cost_includes_iou = false;

  // Region heads, which use the box, object and class weights too.
  float background_weight = 1;
  bool match_anchors = false;  // A truth chooses its slot by the anchors, not by the predicted sizes.
  bool rescore = false;
};

inline constexpr int kMaxTopK = 16;

// The keys of `assignment=aligned`, which hold for all heads and take the place of their LossRules.
struct AlignedRules {
  int top_k = 10;
  float score_power = 0.5f, iou_power = 6;  // A slot's alignment with a truth is the product of these powers.
  float box_gain = 5;                       // The weight of the box loss, where that of the scores is 1.
};

// How a head treats the labels of one class.
struct ClassRule {
  int target = 0;    // The class that they train.
  float weight = 1;  // Of this class as a target.
};

}  // namespace duskdet
