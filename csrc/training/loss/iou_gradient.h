// The gradient of a predicted box under the IoU family of losses. These are Darknet's terms, which are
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
DUSKDET_PORTABLE float shape_iou(const Box& a, const Box& b, IouKind measure) {
  if (measure == IouKind::kGiou) return generalized_iou(a, b);
  const float overlap = iou(a, b);
  if (measure != IouKind::kCiou) return overlap;
  const AspectGap gap(a, b, overlap);
  return overlap - gap.weight * gap.penalty;
}

struct AxisGradient {
  float centre, size;
};

DUSKDET_PORTABLE AxisGradient gradient_along(const Extents& along, const Extents& across, float united,
                                             IouKind kind) {
  const float shared = along.overlap * across.overlap, enclosed = along.enclosure * across.enclosure;
  const bool apart = along.overlap <= 0 || across.overlap <= 0;
  // The gradient on an edge, outward.
  const auto edge = [&](float inside, float outside) {
    const float d_shared = across.overlap * inside, d_united = across.size - d_shared;
    float gradient = 0;
    if (united > 0 && (!apart || kind == IouKind::kIou)) {
      gradient = (united * d_shared - shared * d_united) / (united * united);
    }
    if (kind == IouKind::kGiou && enclosed > 0) {
      gradient += (enclosed * d_united - united * across.enclosure * outside) / (enclosed * enclosed);
    }
    return gradient;
  };
  const float low = edge(along.low_inside, along.low_outside);
  const float high = edge(along.high_inside, along.high_outside);
  AxisGradient gradient{high - low, high + low};
  const float diagonal = along.enclosure * along.enclosure + across.enclosure * across.enclosure;
  if ((kind == IouKind::kDiou || kind == IouKind::kCiou) && diagonal > 0) {
    const float distance = along.offset * along.offset + across.offset * across.offset;
    const float spread = along.enclosure * distance / (diagonal * diagonal);
    gradient.centre += 2 * along.offset / diagonal - 2 * spread * (along.high_outside - along.low_outside);
    gradient.size += spread * (along.high_outside + along.low_outside);
  }
  return gradient;
}

// The gradient on each of the box's four numbers.
DUSKDET_PORTABLE Box iou_loss_gradient(Box box, const Box& truth, IouKind kind) {
  if (box.w == 0) box.w = 1;
  if (box.h == 0) box.h = 1;
  const Extents x(box.x, box.w, truth.x, truth.w), y(box.y, box.h, truth.y, truth.h);
  const float shared = x.overlap * y.overlap, united = box.w * box.h + truth.w * truth.h - shared;
  const AxisGradient along_x = gradient_along(x, y, united, kind),
                     along_y = gradient_along(y, x, united, kind);
  Box gradient{along_x.centre, along_y.centre, along_x.size, along_y.size};
  if (kind == IouKind::kCiou) {
    const AspectGap gap(box, truth, shared / united);
    const float turn = 8 / AspectGap::kPiSquared * gap.weight * gap.angle;
    gradient.w += turn * box.h;
    gradient.h -= turn * box.w;
  }
  return gradient;
}

}  // namespace duskdet
