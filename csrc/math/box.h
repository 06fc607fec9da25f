// Boxes and the measures of their overlap.
#pragma once

#include <cmath>

#include "core/head_layout.h"
#include "core/portable.h"

namespace duskdet {

// Centre and size, as fractions of the image.
struct Box {
  float x = 0, y = 0, w = 0, h = 0;

  DUSKDET_PORTABLE float left() const { return x - w / 2; }
  DUSKDET_PORTABLE float right() const { return x + w / 2; }
  DUSKDET_PORTABLE float top() const { return y - h / 2; }
  DUSKDET_PORTABLE float bottom() const { return y + h / 2; }
};

struct Corners {
  float left = 0, top = 0, right = 0, bottom = 0;
};

inline Box box_with(const Corners& corners) {
  const float w = corners.right - corners.left, h = corners.bottom - corners.top;
  return {corners.left + w / 2, corners.top + h / 2, w, h};
}

// In an image of `width` x `height`, and with `clip` inside it.
inline Corners corners_of(const Box& box, float width, float height, bool clip) {
  const auto scaled = [&](float share, float side) {
    return side * (clip ? fminf(fmaxf(share, 0), 1) : share);
  };
  return {scaled(box.left(), width), scaled(box.top(), height), scaled(box.right(), width),
          scaled(box.bottom(), height)};
}

// One class of one box. Boxes are numbered by head, cell and slot; the classes of a box share its `slot`.
struct Detection {
  Box box;
  float score, objectness;
  int class_id, slot;
};

// A total order, so that equal scores give the same result on every device.
DUSKDET_PORTABLE bool ranks_before(const Detection& a, const Detection& b) {
  if (a.score != b.score) return a.score > b.score;
  return a.slot != b.slot ? a.slot < b.slot : a.class_id < b.class_id;
}

DUSKDET_PORTABLE float iou(const Box& a, const Box& b) {
  const float width = fminf(a.right(), b.right()) - fmaxf(a.left(), b.left());
  const float height = fminf(a.bottom(), b.bottom()) - fmaxf(a.top(), b.top());
  if (width <= 0 || height <= 0) return 0;
  const float intersection = width * height;
  return intersection / (a.w * a.h + b.w * b.h - intersection);
}

// Whether two boxes are duplicates.
// `aspect` is the length of a unit of x over that of a unit of y.
DUSKDET_PORTABLE bool suppresses(const Box& a, const Box& b, NmsRule rule, float threshold, float aspect) {
  const float overlap = iou(a, b);
  if (!(overlap > threshold)) return false;
  if (!rule.by_distance) return true;
  const float width = (fmaxf(a.right(), b.right()) - fminf(a.left(), b.left())) * aspect;
  const float height = fmaxf(a.bottom(), b.bottom()) - fminf(a.top(), b.top());
  const float dx = (a.x - b.x) * aspect, dy = a.y - b.y;
  return overlap - powf((dx * dx + dy * dy) / (width * width + height * height), rule.beta) > threshold;
}

}  // namespace duskdet
