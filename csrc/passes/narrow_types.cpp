#include "passes/narrow_types.h"

#include <numeric>

namespace duskdet {
namespace {

bool only_selects(const Op& op) {
  if (const auto* pool = std::get_if<Pool>(&op)) return pool->kind == Pool::Kind::kMax;
  if (const auto* upsample = std::get_if<Upsample>(&op)) return upsample->scale == 1;
  if (const auto* activate = std::get_if<Activate>(&op)) return activate->activation == Activation::kLinear;
  return std::holds_alternative<Concat>(op) || std::holds_alternative<Slice>(op) ||
         std::holds_alternative<Dropout>(op);
}

bool has_groups(const Node& node) {
  const auto* op = std::get_if<Convolution>(&node.op);
  return op && op->groups > 1;
}

}  // namespace

std::vector<bool> find_neighbours_of_groups(std::span<const Node> nodes) {
  std::vector<bool> beside(nodes.size());
  for (std::size_t id = 1; id < nodes.size(); ++id) {
    const ValueId source = nodes[id].inputs[0];
    if (has_groups(nodes[source])) beside[id] = true;
    if (has_groups(nodes[id])) beside[source] = true;
  }
  return beside;
}

std::vector<ValueId> find_families(std::span<const Node> nodes) {
  std::vector<ValueId> families(nodes.size());
  std::iota(families.begin(), families.end(), 0);
  const auto root = [&](ValueId value) {
    while (families[value] != value) value = families[value];
    return value;
  };
  for (ValueId id = 0; id < std::ssize(nodes); ++id) {
    if (!only_selects(nodes[id].op)) continue;
    for (const ValueId input : nodes[id].inputs) families[root(input)] = id;
  }
  for (ValueId id = static_cast<ValueId>(nodes.size()); id-- > 0;) families[id] = root(id);
  return families;
}

void assign_narrow_types(Schedule& schedule, const NarrowInput& narrow_input) {
  const std::vector<ValueId> families = find_families(schedule.nodes);
  std::vector<std::optional<ValueType>> types(families.size());
  std::vector<bool> needs_float(families.size());
  for (const ValueId output : schedule.outputs) needs_float[families[output]] = true;
  for (ValueId id = 0; id < std::ssize(families); ++id) {
    const Node& node = schedule.nodes[id];
    const auto* convolution = std::get_if<Convolution>(&node.op);
    if (const std::optional<ValueType> type = convolution ? narrow_input(*convolution) : std::nullopt) {
      const ValueId family = families[node.inputs[0]];
      if (type->element == ElementType::kFp32 || types[family].value_or(*type) != *type)
        needs_float[family] = true;
      types[family] = type;
    } else if (!only_selects(node.op)) {
      needs_float[families[id]] = true;
      for (const ValueId input : node.inputs) needs_float[families[input]] = true;
    }
  }
  for (ValueId id = 0; id < std::ssize(families); ++id) {
    if (types[families[id]] && !needs_float[families[id]]) schedule.types[id] = *types[families[id]];
  }
}

}  // namespace duskdet
