#include "runtime/nms.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

namespace duskdet {
namespace {

constexpr std::size_t kFewDetections = 100;  // For these, trying every pair is faster than building a tree.

// A k-d tree over the four edges of boxes, which finds those that overlap a box much without trying them all.
class BoxTree {
 public:
  explicit BoxTree(std::span<const Detection> detections) {
    for (int rank = 0; rank < std::ssize(detections); ++rank) {
      const Box& box = detections[rank].box;
      const Entry entry{{box.left(), box.top(), box.right(), box.bottom()}, box.w * box.h, rank};
      // Any other box overlaps nothing.
      if (box.w > 0 && box.h > 0 && std::isfinite(box.x + box.y + entry.area)) entries_.push_back(entry);
    }
    build(0, static_cast<int>(entries_.size()));
  }

  // Calls visit(rank) for at least every later box whose IoU with this one is above `threshold`.
  template <class Visit>
  void for_each_overlapping(const Box& box, int rank, float threshold, const Visit& visit) const {
    const Entry query{{box.left(), box.top(), box.right(), box.bottom()}, box.w * box.h, rank};
    const float safe_threshold = threshold * 0.999f;  // The margin covers rounding.
    for (std::size_t i = 0; i < nodes_.size();) {
      const Node& node = nodes_[i];
      if (!may_overlap(query, node.bound, safe_threshold)) {
        i = node.next;
        continue;
      }
      if (++i != node.next) continue;
      for (int k = node.first; k < node.end; ++k) {
        if (may_overlap(query, entries_[k], safe_threshold)) visit(entries_[k].rank);
      }
    }
  }

 private:
  static constexpr int kLeafSize = 16;

  // A box; or for many, their outermost edges, least area and last rank.
  struct Entry {
    std::array<float, 4> edges;
    float area;
    int rank;
  };

  // In depth-first order: `next` follows its last descendant.
  struct Node {
    Entry bound;
    int first, end;
    std::size_t next;
  };

  static bool may_overlap(const Entry& box, const Entry& other, float threshold) {
    const float width = std::min(box.edges[2], other.edges[2]) - std::max(box.edges[0], other.edges[0]);
    const float height = std::min(box.edges[3], other.edges[3]) - std::max(box.edges[1], other.edges[1]);
    const float max_shared = std::max(width, 0.f) * std::max(height, 0.f);
    return (other.rank > box.rank) &
           (max_shared > threshold * (box.area + std::max(other.area - max_shared, 0.f)));
  }

  void build(int first, int end) {
    if (first == end) return;
    const auto entries = std::span(entries_).subspan(first, end - first);
    Entry low = entries[0], high = entries[0];
    for (const Entry& entry : entries) {
      for (int k = 0; k < 4; ++k) {
        low.edges[k] = std::min(low.edges[k], entry.edges[k]);
        high.edges[k] = std::max(high.edges[k], entry.edges[k]);
      }
      low.area = std::min(low.area, entry.area);
      high.rank = std::max(high.rank, entry.rank);
    }
    const std::size_t index = nodes_.size();
    nodes_.push_back(
        {{{low.edges[0], low.edges[1], high.edges[2], high.edges[3]}, low.area, high.rank}, first, end});
    if (end - first > kLeafSize) {
      const int widest =
          std::ranges::max({0, 1, 2, 3}, {}, [&](int k) { return high.edges[k] - low.edges[k]; });
      const int half = (end - first) / 2;
      std::ranges::nth_element(entries, entries.begin() + half, {},
                               [&](const Entry& entry) { return entry.edges[widest]; });
      build(first, first + half);
      build(first + half, end);
    }
    nodes_[index].next = nodes_.size();
  }

  std::vector<Entry> entries_;
  std::vector<Node> nodes_;
};

}  // namespace

void sort_by_rank(std::span<Detection> detections) {
  // A lambda can be inlined into the sort, where a pointer to the function would be called.
  std::ranges::sort(detections, [](const Detection& a, const Detection& b) { return ranks_before(a, b); });
}

std::size_t non_max_suppression(std::span<Detection> detections, NmsRule rule, float threshold,
                                float aspect) {
  sort_by_rank(detections);
  std::size_t kept = 0;
  if (detections.size() <= kFewDetections) {
    for (const Detection candidate : detections) {
      const auto suppresses_it = [&](const Detection& better) {
        return suppresses(better.box, candidate.box, rule, threshold, aspect);
      };
      if (std::ranges::none_of(detections.first(kept), suppresses_it)) detections[kept++] = candidate;
    }
    return kept;
  }
  const BoxTree tree(detections);
  std::vector<char> suppressed(detections.size());
  for (int rank = 0; rank < std::ssize(detections); ++rank) {
    if (suppressed[rank]) continue;
    const Box box = detections[rank].box;
    tree.for_each_overlapping(box, rank, threshold, [&](int other) {
      if (!suppressed[other])
        suppressed[other] = suppresses(box, detections[other].box, rule, threshold, aspect);
    });
    detections[kept++] = detections[rank];
  }
  return kept;
}

std::vector<int> kept_indices(std::span<const Box> boxes, std::span<const float> scores, NmsRule rule,
                              float threshold) {
  std::vector<Detection> detections;
  for (int i = 0; i < std::ssize(boxes); ++i)
    detections.push_back(
        {.box = boxes[i], .score = std::isnan(scores[i]) ? -INFINITY : scores[i], .slot = i});
  std::vector<int> kept(non_max_suppression(detections, rule, threshold, 1));
  std::ranges::transform(std::span(detections).first(kept.size()), kept.begin(), &Detection::slot);
  return kept;
}

}  // namespace duskdet
