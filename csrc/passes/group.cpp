#include "passes/group.h"

#include <algorithm>

namespace duskdet {
namespace {

bool contains(std::span<const ValueId> values, ValueId value) {
  return std::ranges::find(values, value) != values.end();
}

}  // namespace

NodeMatcher::NodeMatcher(const Schedule& schedule)
    : schedule_(schedule),
      readers_(schedule.nodes.size()),
      read_counts_(count_readers(schedule.nodes, schedule.outputs)),
      grouped_(schedule.nodes.size()) {
  for (ValueId id = 0; id < std::ssize(schedule.nodes); ++id) {
    for (const ValueId input : schedule.nodes[id].inputs) readers_[input].push_back(id);
  }
}

ValueId NodeMatcher::sole_reader(ValueId id) const {
  const bool sole = read_counts_[id] == 1 && readers_[id].size() == 1;
  return sole && input_of(readers_[id][0]) == id ? readers_[id][0] : kNone;
}

std::vector<ValueId> NodeMatcher::free_readers(ValueId id) const {
  std::vector<ValueId> readers = readers_[id];
  std::erase_if(readers, [&](ValueId reader) { return !is_free(reader); });
  return readers;
}

std::vector<ValueId> NodeMatcher::free_siblings(ValueId id) const {
  std::vector<ValueId> siblings = free_readers(input_of(id));
  std::erase_if(siblings, [&](ValueId other) { return other <= id; });
  return siblings;
}

// A chain runs at the turn of its last node, when the residuals of all its nodes exist. Other groups run at
// that of the first, before anything reads them.
NodeMatcher::Claim NodeMatcher::claim(std::span<const ValueId> nodes, bool has_readers) {
  const bool chain = !has_readers && nodes.size() > 1 && input_of(nodes[1]) == nodes[0];
  Claim result{.place = chain ? nodes.back() : nodes[0]};
  auto& [reads, writes] = result.access;
  for (const ValueId id : nodes) {
    grouped_[id] = true;
    for (const ValueId input : schedule_.nodes[id].inputs) {
      if (!contains(nodes, input) && !contains(reads, input)) reads.push_back(input);
    }
    if (!chain || id == nodes.back()) writes.push_back(id);
  }
  return result;
}

}  // namespace duskdet
