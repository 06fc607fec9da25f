#pragma once

#include <cfloat>

namespace duskdet {

enum class Overlap { kIou, kGiou, kDiou, kCiou };

// The training keys of a head.
struct LossRules {
  float ignore_threshold = 0.5f;
  bool focal = false;

  // Yolo and Gaussian heads.
  float truth_threshold = 1;
  float shape_threshold = 1;  // Anchors that fit a truth better than this are assigned, besides the best.
  Overlap shape_measure = Overlap::kIou;
  bool by_overlap = false;  // Boxes follow `overlap`, not the squared error of their entries.
  Overlap overlap = Overlap::kIou;
  float box_weight = 0.75f, object_weight = 1, class_weight = 1, uncertainty_weight = 1, delta_weight = 1;
  float largest_delta = FLT_MAX;
  float label_smoothing = 0;
  bool smooth_objectness = false;
  bool cost_shows_overlap = false;

  // Region heads, which use the box, object and class weights too.
  float background_weight = 1;
  bool match_anchors = false;  // A truth chooses its slot by the anchors, not by the predicted sizes.
  bool rescore = false;
};

// How a head treats the labels of one class.
struct ClassRule {
  int target = 0;    // The class that they train.
  float weight = 1;  // Of this class as a target.
};

}  // namespace duskdet
