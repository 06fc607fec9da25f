#include "engine/head_tensors.h"

#include <algorithm>

#include "core/errors.h"
#include "math/decode.h"

namespace duskdet {
namespace {

// Calls body(reader, index of the slot in its image, function from an entry to its index in the tensor).
template <class Body>
void for_each_slot(const Head& head, std::span<const float> input, Shape shape, const Body& body) {
  const HeadLayout& layout = head.layout;
  const int slots = count_slots(head, shape);
  const std::int64_t plane = std::int64_t{shape.h} * shape.w;
  for (int image = 0; image < shape.n; ++image) {
    for (int index = 0; index < slots; ++index) {
      const auto place = [&](int entry) {
        const std::int64_t offset =
            entry_offset(layout, shape, shape.c, index / layout.slots, index % layout.slots, entry);
        return (std::int64_t{image} * shape.c + offset % shape.c) * plane + offset / shape.c;
      };
      body(SlotReader(layout, [&](int entry) { return input[place(entry)]; }), index, place);
    }
  }
}

}  // namespace

int count_slots(const Head& head, Shape shape) {
  const HeadLayout& layout = head.layout;
  const auto* flat = layout.as<Yolov1Head>();
  const bool fits =
      flat ? Shape{1, shape.c, shape.h, shape.w}.values() == flat->inputs(layout.classes, layout.slots)
           : shape.c == layout.slots * layout.entries();
  if (!fits)
    throw ArgumentError(text("a ", shape, " tensor cannot feed the head of layer ", head.layer, "."));
  return slots_per_image(layout, shape);
}

void decode_every_slot(const Head& head, std::span<const float> input, Shape shape, Size network,
                       float threshold, std::span<float> rows) {
  const HeadLayout& layout = head.layout;
  const Size grid = grid_of(layout, shape);
  std::ranges::fill(rows, 0.f);
  for_each_slot(head, input, shape, [&](const auto& reader, int index, const auto&) {
    const Box box =
        reader.box(index / layout.slots, grid, head.anchors[head.mask[index % layout.slots]], network);
    const std::span<float> scores = rows.subspan(5, layout.classes);
    std::ranges::copy(std::initializer_list<float>{box.x, box.y, box.w, box.h, reader.objectness()},
                      rows.begin());
    rows = rows.subspan(5 + layout.classes);
    const float confidence = reader.confidence();
    if (objectness_bounds_score(layout) && !(confidence > threshold)) return;
    for (int k = 0; k < layout.classes; ++k) {
      if (const float score = confidence * reader.probability(k); score > threshold) scores[k] = score;
    }
  });
}

void activate_head(const Head& head, std::span<const float> input, Shape shape, std::span<float> output) {
  for_each_slot(head, input, shape, [&](const auto& reader, int, const auto& place) {
    for (int entry = 0; entry < head.layout.entries(); ++entry)
      output[place(entry)] = reader.activated(entry);
  });
}

}  // namespace duskdet
