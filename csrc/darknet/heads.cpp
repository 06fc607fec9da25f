// Lowers the four kinds of detection head.
#include <algorithm>
#include <array>
#include <numeric>

#include "core/errors.h"
#include "core/limits.h"
#include "darknet/builder.h"

namespace duskdet::darknet {
namespace {

constexpr int kMaxAnchors = 1024;
constexpr float kMissingAnchor = 0.5f;

int read_classes(const Section& section, int fallback) {
  return section.integer("classes", fallback, 1, limits::kChannels);
}

int read_anchor_count(const Section& section) { return section.integer("num", 1, 1, kMaxAnchors); }

std::vector<int> every_anchor(int count) {
  std::vector<int> mask(count);
  std::iota(mask.begin(), mask.end(), 0);
  return mask;
}

// For a list of twice the length that `num` calls for. A [yolo] head may just leave the surplus unused.
void refuse_decimal_commas(const Section& section) {
  std::string list = section.word("anchors", "");
  const bool has_leading_zero = list.starts_with('0') || list.find(",0") != std::string::npos;
  if (list.find('.') != std::string::npos || !(has_leading_zero || section.name == "region")) return;
  int commas = 0;
  std::ranges::replace_if(list, [&](char c) { return c == ',' && commas++ % 2 == 0; }, '.');
  section.fail("anchors",
               text("`anchors` has twice as many numbers as `num` calls for. If every other comma is "
                    "a decimal mark, write ",
                    quote("anchors=" + list), "; else correct `num`."));
}

std::vector<Anchor> read_anchors(Builder& builder, const std::vector<int>& mask) {
  const Section& section = builder.section();
  const int count = read_anchor_count(section);
  std::vector<float> numbers = section.reals("anchors");
  const int given = static_cast<int>(numbers.size() / 2);
  for (const int index : mask) {
    if (index < 0 || index >= std::min(given, count)) {
      section.fail(section.has("mask") ? "mask" : "anchors",
                   text("this head uses anchor ", index, " (they count from 0), but `anchors` has ", given,
                        " pairs and `num` is ", count, ". Correct `mask`, `anchors` or `num`."));
    }
  }
  if (std::ssize(numbers) == 4 * count) refuse_decimal_commas(section);
  if (std::ssize(numbers) != 2 * count) {
    builder.warn("anchors",
                 text("num=", count, " calls for ", 2 * count, " numbers in `anchors`, but there are ",
                      numbers.size(), ". Make them agree, and write decimals with points."));
  }
  numbers.resize(2 * count, kMissingAnchor);
  std::vector<Anchor> anchors;
  for (int i = 0; i < count; ++i) anchors.push_back({numbers[2 * i], numbers[2 * i + 1]});
  return anchors;
}

NmsRule read_nms_rule(Builder& builder) {
  const Section& section = builder.section();
  const std::string kind = section.word("nms_kind", "default");
  if (kind == "greedynms") return {.by_distance = true};  // Darknet ignores beta_nms for this kind.
  if (kind == "diounms") return {.by_distance = true, .beta = section.real("beta_nms", 0.6f)};
  if (kind != "default" && kind != "cornersnms") {
    builder.warn("nms_kind", text("unknown nms_kind ", quote(kind),
                                  ": using plain IoU, as Darknet does. "
                                  "The kinds are default, greedynms and diounms."));
  }
  return {};
}

void require_four_coordinates(const Section& section) {
  if (section.integer("coords", 4) != 4) section.fail("coords", "only coords=4 is supported.");
}

ValueId add_head(Builder& builder, Head head, NmsRule nms) {
  head.input = builder.read_previous();
  head.layer = builder.number();
  builder.layer().detail = text(head.layout.classes, " classes, ", head.layout.slots, " boxes a cell");
  builder.model().nms = nms;  // The last head's holds for all.
  builder.model().heads.push_back(head);
  return builder.add(ActivateHead{head.layout}, {head.input});
}

}  // namespace

ValueId lower_yolo(Builder& builder) {
  static constexpr std::array<std::string_view, 3> kPoints = {"center", "left_top", "right_bottom"};
  const Section& section = builder.section();
  std::vector<int> mask = section.integers("mask");
  if (mask.empty()) mask = every_anchor(read_anchor_count(section));
  if (std::ssize(mask) > kMaxAnchors)
    section.fail("mask", text("`mask` has over ", kMaxAnchors, " entries."));
  HeadLayout layout{.classes = read_classes(section, 20), .slots = static_cast<int>(mask.size())};
  const float scale_xy = section.real("scale_x_y", 1);
  if (section.name == GaussianHead::kName) {
    layout.kind = GaussianHead{scale_xy, static_cast<BoxPoint>(section.choice("yolo_point", kPoints, 0))};
  } else {
    layout.kind = YoloHead{scale_xy, section.flag("new_coords")};
  }
  return add_head(builder, {layout, read_anchors(builder, mask), mask}, read_nms_rule(builder));
}

ValueId lower_region(Builder& builder) {
  const Section& section = builder.section();
  require_four_coordinates(section);
  const std::vector<int> mask = every_anchor(read_anchor_count(section));
  const HeadLayout layout{RegionHead{section.flag("softmax")}, read_classes(section, 20),
                          static_cast<int>(mask.size())};
  return add_head(builder, {layout, read_anchors(builder, mask), mask}, {});
}

ValueId lower_detection(Builder& builder) {
  const Section& section = builder.section();
  require_four_coordinates(section);
  const Yolov1Head kind{section.integer("side", 7, 1, limits::kWindow), section.flag("softmax"),
                        section.flag("sqrt")};
  const HeadLayout layout{kind, read_classes(section, 1), read_anchor_count(section)};
  // This head has no anchors. Each slot gets an empty one, so that all heads are read alike.
  return add_head(builder, {layout, std::vector<Anchor>(layout.slots), every_anchor(layout.slots)}, {});
}

}  // namespace duskdet::darknet
