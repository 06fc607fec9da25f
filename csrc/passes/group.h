// Groups a schedule's nodes into kernels. A back end supplies the patterns that it has kernels for.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "passes/arena.h"

namespace duskdet {

// The nodes that one kernel computes, in the schedule's order. `Kind` is a back end's list of its fusions.
// They are a chain, in which each is read by the next alone; nodes of one input; or a node and some readers.
template <class Kind>
struct Group {
  Kind kind{};
  std::vector<ValueId> nodes;
  bool has_readers = false;  // The later nodes read the first, and nothing else. All their values get memory.
  Access access;             // The first read is the first node's first input.
};

// A schedule as a pattern sees it.
class NodeMatcher {
 public:
  static constexpr ValueId kNone = -1;

  explicit NodeMatcher(const Schedule& schedule);

  const Schedule& schedule() const { return schedule_; }

  // Null if the node is another op, or kNone.
  template <class T>
  const T* op_of(ValueId id) const {
    return id == kNone ? nullptr : std::get_if<T>(&schedule_.nodes[id].op);
  }
  ValueId input_of(ValueId id) const { return schedule_.nodes[id].inputs[0]; }
  Shape input_shape(ValueId id) const { return schedule_.shapes[input_of(id)]; }
  bool has_residual(ValueId id) const { return schedule_.nodes[id].inputs.size() > 1; }

  // The node that alone reads `id`, and as its first input; else kNone. An output has none.
  ValueId sole_reader(ValueId id) const;

  // The nodes that read `id`, and are in no group yet.
  std::vector<ValueId> free_readers(ValueId id) const;

  // The later nodes that read the first input of `id`, and are in no group yet.
  std::vector<ValueId> free_siblings(ValueId id) const;

  bool is_free(ValueId id) const { return !grouped_[id] && needs_kernel(schedule_.nodes[id].op); }

  struct Claim {
    Access access;
    ValueId place;  // The node at whose turn the group runs.
  };
  Claim claim(std::span<const ValueId> nodes, bool has_readers);

 private:
  const Schedule& schedule_;
  std::vector<std::vector<ValueId>> readers_;
  std::vector<int> read_counts_;  // These count the schedule's outputs too.
  std::vector<bool> grouped_;
};

// All the nodes that need a kernel, in groups, in an order in which they can run. `match(matcher, id)` gives
// the kind and the nodes of the group that begins with `id`.
template <class Kind, class Match>
std::vector<Group<Kind>> group_ops(const Schedule& schedule, const Match& match) {
  NodeMatcher matcher(schedule);
  std::vector<Group<Kind>> groups(schedule.nodes.size());
  for (ValueId id = 0; id < std::ssize(groups); ++id) {
    if (!matcher.is_free(id)) continue;
    Group<Kind> group = match(std::as_const(matcher), id);
    auto [access, place] = matcher.claim(group.nodes, group.has_readers);
    group.access = std::move(access);
    groups[place] = std::move(group);
  }
  std::erase_if(groups, [](const Group<Kind>& group) { return group.nodes.empty(); });
  return groups;
}

}  // namespace duskdet
