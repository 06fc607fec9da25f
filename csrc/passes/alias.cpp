#include "passes/alias.h"

#include <optional>
#include <utility>

namespace duskdet {
namespace {

struct Parent {
  ValueId value;
  int offset;
};

class Aliaser {
 public:
  Aliaser(const Schedule& before, int alignment)
      : after_{.nodes = {before.nodes[0]}, .shapes = {before.shapes[0]}, .types = {before.types[0]}},
        parents_(1),
        alignment_(alignment) {}

  ValueId append(Node node, ValueType type) {
    if (std::holds_alternative<Concat>(node.op)) return append_concat(std::move(node), type);
    if (std::holds_alternative<Slice>(node.op)) return append_slice(std::move(node), type);
    return add(std::move(node), type);
  }

  Schedule& schedule() { return after_; }

  std::vector<Placement> placements() const {
    std::vector<Placement> placements;
    for (ValueId value = 0; value < std::ssize(parents_); ++value) {
      Placement placement{.owner = value};
      while (const std::optional<Parent>& parent = parents_[placement.owner]) {
        placement = {parent->value, placement.offset + parent->offset};
      }
      placement.stride = round_up(after_.shapes[placement.owner].c, alignment_);
      placements.push_back(placement);
    }
    return placements;
  }

 private:
  ValueId add(Node node, ValueType type) {
    parents_.emplace_back();
    return after_.add(std::move(node), type);
  }

  ValueId append_slice(Node node, ValueType type) {
    const Parent parent{node.inputs[0], std::get<Slice>(node.op).begin};
    const int layer = node.layer;
    const ValueId view = add(std::move(node), after_.types[parent.value]);
    parents_[view] = parent;
    const bool usable = parent.offset % alignment_ == 0 && after_.types[view] == type;
    return usable ? view : add({Copy{}, {view}, layer}, type);
  }

  ValueId append_concat(Node node, ValueType type) {
    std::vector<int> offsets;
    int offset = 0;
    for (ValueId& part : node.inputs) {
      const int channels = after_.shapes[part].c;
      // A part that is not last must fill its vectors, or its producer would write over its neighbour.
      const bool aligned =
          offset % alignment_ == 0 && (channels % alignment_ == 0 || &part == &node.inputs.back());
      if (!aligned || part == 0 || parents_[part] || after_.types[part] != type)
        part = add({Copy{}, {part}, node.layer}, type);
      parents_[part].emplace();  // Taken, in case it is listed again.
      offsets.push_back(offset);
      offset += channels;
    }
    const ValueId whole = add(node, type);
    for (std::size_t i = 0; i < offsets.size(); ++i) parents_[node.inputs[i]] = {whole, offsets[i]};
    return whole;
  }

  Schedule after_;
  std::vector<std::optional<Parent>> parents_;
  int alignment_;
};

}  // namespace

std::vector<Placement> alias_channels(Schedule& schedule, int alignment) {
  Aliaser aliaser(schedule, alignment);
  std::vector<ValueId> renamed(schedule.nodes.size());
  for (std::size_t id = 1; id < schedule.nodes.size(); ++id) {
    Node node = schedule.nodes[id];
    for (ValueId& source : node.inputs) source = renamed[source];
    renamed[id] = aliaser.append(std::move(node), schedule.types[id]);
  }
  for (const ValueId output : schedule.outputs) aliaser.schedule().outputs.push_back(renamed[output]);
  std::vector<Placement> placements = aliaser.placements();
  schedule = std::move(aliaser.schedule());
  return placements;
}

}  // namespace duskdet
