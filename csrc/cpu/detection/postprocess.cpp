#include "cpu/detection/postprocess.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "math/decode.h"
#include "runtime/geometry.h"
#include "runtime/nms.h"

namespace duskdet::cpu {
namespace {

constexpr int kCellsPerTask = 256;

// Some cells of one head.
struct Cells {
  const Head& head;
  HostView<const float> tensor;
  int first, end;
  int first_slot;  // The number of the head's first box.
};

void decode(const Cells& cells, int image, Size fitted, Size network, float threshold, Detections& found) {
  const HeadLayout layout = cells.head.layout;  // A copy stays in registers through the loops.
  const HostView<const float> tensor = cells.tensor;
  const float* values = tensor.pixel(image, 0, 0);
  const Size grid = grid_of(layout, tensor.shape);
  const float floor = objectness_floor(layout, threshold);
  // Such classes are squashed as objectness is, so the same test spares their exponentials.
  const bool independent_classes = objectness_bounds_score(layout) && !has_class_softmax(layout);
  for (int cell = cells.first; cell < cells.end; ++cell) {
    for (int slot = 0; slot < layout.slots; ++slot) {
      const auto entries = [&](int entry) {
        return values[entry_offset(layout, tensor.shape, tensor.stride, cell, slot, entry)];
      };
      if (entries(layout.objectness_entry()) < floor) continue;
      const SlotReader reader(layout, entries);
      const float objectness = reader.objectness(), confidence = reader.confidence();
      if (objectness_bounds_score(layout) && !(objectness > threshold)) continue;
      const Anchor anchor = cells.head.anchors[cells.head.mask[slot]];
      const Box box = box_in_image(reader.box(cell, grid, anchor, network), fitted, network);
      const float class_floor =
          independent_classes ? objectness_floor(layout, 0.999f * threshold / confidence) : -INFINITY;
      for (int k = 0; k < layout.classes; ++k) {
        if (entries(layout.first_class_entry() + k) < class_floor) continue;
        const float score = confidence * reader.probability(k);
        if (score > threshold)
          found.push_back({box, score, objectness, k, cells.first_slot + cell * layout.slots + slot});
      }
    }
  }
}

// Joins an image's parts, and returns where each class's detections lie.
std::vector<std::span<Detection>> join_by_class(std::span<Detections> parts, Detections& joined) {
  std::vector<std::size_t> places;
  for (const Detections& part : parts) {
    for (const Detection& detection : part) {
      if (detection.class_id >= std::ssize(places)) places.resize(detection.class_id + 1);
      ++places[detection.class_id];
    }
  }
  joined.resize(std::reduce(places.begin(), places.end()));
  std::vector<std::span<Detection>> classes;
  std::size_t start = 0;
  for (std::size_t& place : places) {
    if (place > 0) classes.emplace_back(joined.data() + start, place);
    start += std::exchange(place, start);
  }
  for (Detections& part : parts) {
    for (const Detection& detection : std::exchange(part, {}))
      joined[places[detection.class_id]++] = detection;
  }
  return classes;
}

}  // namespace

std::vector<Detections> postprocess(std::span<const Head> heads,
                                    std::span<const HostView<const float>> tensors,
                                    const NetworkInput& source, Shape input, const DecodeOptions& options,
                                    ThreadPool& pool) {
  std::vector<Cells> pieces;
  for (int h = 0, first_slot = 0; h < std::ssize(heads); ++h) {
    const Size grid = grid_of(heads[h].layout, tensors[h].shape);
    for (int cell = 0, end = grid.width * grid.height; cell < end; cell += kCellsPerTask) {
      pieces.push_back({heads[h], tensors[h], cell, std::min(cell + kCellsPerTask, end), first_slot});
    }
    first_slot += slots_per_image(heads[h].layout, tensors[h].shape);
  }
  std::vector<Detections> parts(input.n * pieces.size());
  pool.for_each(std::ssize(parts), [&](std::int64_t task, int) {
    const int image = static_cast<int>(task / std::ssize(pieces));
    const Size fitted = geometry_of(source, image, input.size(), options).fitted;
    decode(pieces[task % std::ssize(pieces)], image, fitted, input.size(), options.threshold, parts[task]);
  });

  struct NmsTask {
    int image;
    std::span<Detection> detections;
  };
  std::vector<Detections> found(input.n);
  std::vector<NmsTask> nms_tasks;
  for (int image = 0; image < input.n; ++image) {
    const auto own_parts = std::span(parts).subspan(image * pieces.size(), pieces.size());
    std::vector<std::span<Detection>> groups = join_by_class(own_parts, found[image]);
    if (options.nms_across_classes) groups.assign(1, found[image]);
    for (const std::span<Detection> group : groups) nms_tasks.push_back({image, group});
  }
  if (!(options.nms_threshold > 0)) return found;

  constexpr int kSuppressed = -1;
  pool.for_each(std::ssize(nms_tasks), [&](std::int64_t task, int) {
    const auto [image, detections] = nms_tasks[task];
    const float aspect = geometry_of(source, image, input.size(), options).nms_aspect;
    const std::size_t kept = non_max_suppression(detections, options.nms, options.nms_threshold, aspect);
    for (Detection& duplicate : detections.subspan(kept)) duplicate.class_id = kSuppressed;
  });
  for (Detections& detections : found) {
    std::erase_if(detections, [](const Detection& detection) { return detection.class_id == kSuppressed; });
  }
  return found;
}

}  // namespace duskdet::cpu
