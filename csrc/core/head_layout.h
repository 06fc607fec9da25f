// The kinds of detection head, as plain data. math/heads.h has the decoding of each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <variant>

#include "core/portable.h"

namespace duskdet {

// From YOLOv3 on.
struct YoloHead {
  static constexpr std::string_view kName = "yolo";

  float scale_xy = 1;
  bool new_coords = false;  // The entries have been through a logistic already.
};

// Which point of a box its (x, y) entries give.
enum class BoxPoint { kCenter, kLeftTop, kRightBottom };

// Each of the four coordinates is followed by its uncertainty.
struct GaussianHead {
  static constexpr std::string_view kName = "Gaussian_yolo";

  float scale_xy = 1;
  BoxPoint point = BoxPoint::kCenter;
};

// YOLOv2's.
struct RegionHead {
  static constexpr std::string_view kName = "region";

  bool softmax = false;  // Over the classes.
};

// Its input is flat, and its grid is side x side.
struct Yolov1Head {
  static constexpr std::string_view kName = "detection";

  int side = 0;
  bool softmax = false;
  bool square_sizes = false;  // The entries are the roots of width and height.

  std::int64_t inputs(int classes, int slots) const {
    return std::int64_t{side} * side * (classes + 5 * slots);
  }
};

using HeadKind = std::variant<YoloHead, GaussianHead, RegionHead, Yolov1Head>;

// How to read the tensor that feeds a detection head. Each cell of its grid has `slots` boxes, and each
// slot a run of entries: the box, its objectness, then one value per class.
struct HeadLayout {
  HeadKind kind;
  int classes = 0;
  int slots = 0;

  // Null for another kind.
  template <class Kind>
  DUSKDET_PORTABLE const Kind* as() const {
    return std::get_if<Kind>(&kind);
  }
  template <class Kind>
  DUSKDET_PORTABLE bool is() const {
    return std::holds_alternative<Kind>(kind);
  }

  // As std::visit, which a GPU cannot run.
  template <std::size_t kIndex = 0, class Visitor>
  DUSKDET_PORTABLE auto visit(const Visitor& visitor) const {
    if constexpr (kIndex + 1 < std::variant_size_v<HeadKind>) {
      if (kind.index() != kIndex) return visit<kIndex + 1>(visitor);
    }
    if (kind.index() != kIndex) __builtin_unreachable();
    return visitor(*std::get_if<kIndex>(&kind));
  }

  DUSKDET_PORTABLE int coordinate_step() const { return is<GaussianHead>() ? 2 : 1; }
  DUSKDET_PORTABLE int objectness_entry() const { return 4 * coordinate_step(); }
  DUSKDET_PORTABLE int first_class_entry() const { return objectness_entry() + 1; }
  DUSKDET_PORTABLE int entries() const { return first_class_entry() + classes; }
};

// In pixels of the network's input; for a region head, in grid cells.
struct Anchor {
  float width = 0, height = 0;
};

// Two boxes of a class are duplicates if IoU - (distance of centres / enclosing diagonal)^(2 beta) is above
// the threshold. Without `by_distance` the IoU alone decides.
struct NmsRule {
  bool by_distance = false;
  float beta = 0.6f;
};

}  // namespace duskdet
