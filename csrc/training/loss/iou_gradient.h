// How a truth pulls on a predicted box under the IoU family of losses. These are Darknet's terms, which are
// not quite the derivatives of the measures that they are named for. Published hyper-parameters are tuned to
// them.
#pragma once

#include <cmath>

#include "math/box.h"
#include "training/loss/config.h"

namespace duskdet {

// A prediction and a truth along one axis.
struct Extents {
  float size, offset;        // Of the prediction; from its centre to the truth's.
  float overlap, enclosure;  // The overlap is negative if they are apart.
  float low_inside, high_inside, low_outside, high_outside;  // 1 where the prediction's edge is so.

  DUSKDET_PORTABLE Extents(float centre, float own_size, float true_centre, float true_size)
      : size(own_size), offset(true_centre - centre) {
    const float low = centre - size / 2, high = centre + size / 2;
    const float true_low = true_centre - true_size / 2, true_high = true_centre + true_size / 2;
    overlap = fminf(high, true_high) - fmaxf(low, true_low);
    enclosure = fmaxf(high, true_high) - fminf(low, true_low);
    low_inside = low > true_low;
    high_inside = high < true_high;
    low_outside = low < true_low;
    high_outside = high > true_high;
  }
};

// The angle between the diagonals of two boxes, and CIoU's penalty for it.
struct AspectGap {
  static constexpr float kPiSquared = 9.8696044f;

  float angle, penalty, weight;

  DUSKDET_PORTABLE AspectGap(const Box& box, const Box& truth, float overlap)
      : angle(atanf(truth.w / truth.h) - atanf(box.w / box.h)),
        penalty(4 / kPiSquared * angle * angle),
        weight(penalty / (1 - overlap + penalty + 1e-6f)) {}
};

DUSKDET_PORTABLE float generalized_iou(const Box& a, const Box& b) {
  const Extents x(a.x, a.w, b.x, b.w), y(a.y, a.h, b.y, b.h);
  const float enclosed = x.enclosure * y.enclosure;
  const float united = a.w * a.h + b.w * b.h - fmaxf(x.overlap, 0) * fmaxf(y.overlap, 0);
  return iou(a, b) - (enclosed > 0 ? (enclosed - united) / enclosed : 0);
}

// How well two boxes with the same centre agree.
DUSKDET_PORTABLE float shape_fit(const Box& a, const Box& b, Overlap measure) {
  if (measure == Overlap::kGiou) return generalized_iou(a, b);
  const float overlap = iou(a, b);
  if (measure != Overlap::kCiou) return overlap;
  const AspectGap gap(a, b, overlap);
  return overlap - gap.weight * gap.penalty;
}

struct AxisPull {
  float centre, size;
};

DUSKDET_PORTABLE AxisPull pull_along(const Extents& along, const Extents& across, float united,
                                     Overlap kind) {
  const float shared = along.overlap * across.overlap, enclosed = along.enclosure * across.enclosure;
  const bool apart = along.overlap <= 0 || across.overlap <= 0;
  // The pull on an edge, outward.
  const auto edge = [&](float inside, float outside) {
    const float d_shared = across.overlap * inside, d_united = across.size - d_shared;
    float pull = 0;
    if (united > 0 && (!apart || kind == Overlap::kIou)) {
      pull = (united * d_shared - shared * d_united) / (united * united);
    }
    if (kind == Overlap::kGiou && enclosed > 0) {
      pull += (enclosed * d_united - united * across.enclosure * outside) / (enclosed * enclosed);
    }
    return pull;
  };
  const float low = edge(along.low_inside, along.low_outside);
  const float high = edge(along.high_inside, along.high_outside);
  AxisPull pull{high - low, high + low};
  const float diagonal = along.enclosure * along.enclosure + across.enclosure * across.enclosure;
  if ((kind == Overlap::kDiou || kind == Overlap::kCiou) && diagonal > 0) {
    const float distance = along.offset * along.offset + across.offset * across.offset;
    const float spread = along.enclosure * distance / (diagonal * diagonal);
    pull.centre += 2 * along.offset / diagonal - 2 * spread * (along.high_outside - along.low_outside);
    pull.size += spread * (along.high_outside + along.low_outside);
  }
  return pull;
}

// The pull on each of the box's four numbers.
DUSKDET_PORTABLE Box pull_on_box(Box box, const Box& truth, Overlap kind) {
  if (box.w == 0) box.w = 1;
  if (box.h == 0) box.h = 1;
  const Extents x(box.x, box.w, truth.x, truth.w), y(box.y, box.h, truth.y, truth.h);
  const float shared = x.overlap * y.overlap, united = box.w * box.h + truth.w * truth.h - shared;
  const AxisPull along_x = pull_along(x, y, united, kind), along_y = pull_along(y, x, united, kind);
  Box pull{along_x.centre, along_y.centre, along_x.size, along_y.size};
  if (kind == Overlap::kCiou) {
    const AspectGap gap(box, truth, shared / united);
    const float turn = 8 / AspectGap::kPiSquared * gap.weight * gap.angle;
    pull.w += turn * box.h;
    pull.h -= turn * box.w;
  }
  return pull;
}

}  // namespace duskdet
