// How each kind of head is decoded. A kind gives `activation_of` and `box_of`, and overloads those of the
// defaults that do not suit it.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/head_layout.h"
#include "core/portable.h"
#include "core/shape.h"
#include "math/box.h"

namespace duskdet::heads {

enum class Entry { kOffset, kSize, kUncertainty, kObjectness, kClass };

// From a raw entry to the head's own output: the function, and then a stretch about one half.
struct EntryActivation {
  enum Function { kIdentity, kLogistic, kSoftmax } function = kIdentity;
  float scale = 1;
};

// An entry of a slot of a cell.
struct EntryIndex {
  int cell, slot, entry;
};

// What a box's size is measured against.
struct Prior {
  Anchor anchor;
  Size grid, network;
};

// `box` with its sizes, which are multiples of the anchor's, in fractions of `unit`.
DUSKDET_PORTABLE Box times_anchor(Box box, float width, float height, Anchor anchor, Size unit) {
  return {box.x, box.y, width * anchor.width / static_cast<float>(unit.width),
          height * anchor.height / static_cast<float>(unit.height)};
}

// The defaults: a cell is a pixel of the input, and its slots lie one after another in its channels.

template <class Kind>
DUSKDET_PORTABLE Size grid_of(const Kind&, Shape input) {
  return input.size();
}

template <class Kind>
DUSKDET_PORTABLE std::int64_t offset_of(const Kind&, const HeadLayout& layout, Shape, int stride,
                                        EntryIndex at) {
  return std::int64_t{at.cell} * stride + at.slot * layout.entries() + at.entry;
}

// Whether a slot whose objectness is not above the threshold is left out whatever its classes say.
template <class Kind>
DUSKDET_PORTABLE bool objectness_bounds_score(const Kind&) {
  return true;
}

// What multiplies objectness in a score.
template <class Kind, class Slot>
DUSKDET_PORTABLE float certainty_of(const Kind&, const Slot&) {
  return 1;
}

// [yolo]. Each `box_of` is given the point in fractions of the input, with the raw size entries.

DUSKDET_PORTABLE EntryActivation activation_of(const YoloHead& head, Entry entry) {
  if (entry == Entry::kSize) return {};
  return {head.new_coords ? EntryActivation::kIdentity : EntryActivation::kLogistic,
          entry == Entry::kOffset ? head.scale_xy : 1};
}

DUSKDET_PORTABLE Box box_of(const YoloHead& head, Box raw, const Prior& prior) {
  const auto growth = [&](float size) { return head.new_coords ? 4 * size * size : expf(size); };
  return times_anchor(raw, growth(raw.w), growth(raw.h), prior.anchor, prior.network);
}

// [Gaussian_yolo]

DUSKDET_PORTABLE EntryActivation activation_of(const GaussianHead& head, Entry entry) {
  return activation_of(YoloHead{head.scale_xy}, entry);
}

// How far the point that a head predicts lies from a box's centre, as a share of its size.
DUSKDET_PORTABLE float offset_from_centre(BoxPoint point) {
  return point == BoxPoint::kCenter ? 0 : point == BoxPoint::kLeftTop ? -0.5f : 0.5f;
}

DUSKDET_PORTABLE Box box_of(const GaussianHead& head, Box raw, const Prior& prior) {
  const Box box = box_of(YoloHead{}, raw, prior);
  if (head.point == BoxPoint::kCenter) return box;
  const float offset = offset_from_centre(head.point);
  return {box.x - offset * box.w, box.y - offset * box.h, box.w, box.h};
}

template <class Slot>
DUSKDET_PORTABLE float certainty_of(const GaussianHead&, const Slot& slot) {
  return 1 - (slot.activated(1) + slot.activated(3) + slot.activated(5) + slot.activated(7)) / 4;
}

// [region]

DUSKDET_PORTABLE EntryActivation activation_of(const RegionHead& head, Entry entry) {
  if (entry == Entry::kClass) return {head.softmax ? EntryActivation::kSoftmax : EntryActivation::kIdentity};
  return activation_of(YoloHead{}, entry);
}

DUSKDET_PORTABLE Box box_of(const RegionHead&, Box raw, const Prior& prior) {
  return times_anchor(raw, expf(raw.w), expf(raw.h), prior.anchor, prior.grid);
}

DUSKDET_PORTABLE bool objectness_bounds_score(const RegionHead& head) { return head.softmax; }

// [detection]

DUSKDET_PORTABLE EntryActivation activation_of(const Yolov1Head& head, Entry entry) {
  return {entry == Entry::kClass && head.softmax ? EntryActivation::kSoftmax : EntryActivation::kIdentity};
}

DUSKDET_PORTABLE Box box_of(const Yolov1Head& head, Box raw, const Prior&) {
  return head.square_sizes ? Box{raw.x, raw.y, raw.w * raw.w, raw.h * raw.h} : raw;
}

DUSKDET_PORTABLE bool objectness_bounds_score(const Yolov1Head&) { return false; }

DUSKDET_PORTABLE Size grid_of(const Yolov1Head& head, Shape) { return {head.side, head.side}; }

// The flattened input is cut in three: classes per cell, objectness per slot, boxes per slot.
DUSKDET_PORTABLE std::int64_t offset_of(const Yolov1Head& head, const HeadLayout& layout, Shape input,
                                        int stride, EntryIndex at) {
  const int cells = head.side * head.side, box = at.cell * layout.slots + at.slot;
  const int flat = at.entry > 4    ? at.cell * layout.classes + at.entry - 5
                   : at.entry == 4 ? cells * layout.classes + box
                                   : cells * (layout.classes + layout.slots) + box * 4 + at.entry;
  const int plane = input.h * input.w;
  return std::int64_t{flat % plane} * stride + flat / plane;
}

}  // namespace duskdet::heads
