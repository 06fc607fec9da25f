#include "inference/value_types.h"

#include <algorithm>
#include <map>
#include <utility>

#include "convolution/convolution.h"
#include "convolution/quantized_filters.h"
#include "inference/fusion.h"
#include "passes/narrow_types.h"

namespace duskdet::cuda {
namespace {

// The neighbours of a grouped convolution are fused with it, or would need copies that cost more than int8
// gains in such light layers.
void keep_float_where_faster(Schedule& schedule, std::span<const QuantizedFilters> filters) {
  const std::vector<bool> beside_groups = find_neighbours_of_groups(schedule.nodes);
  for (std::size_t id = 0; id < schedule.nodes.size(); ++id) {
    Node& node = schedule.nodes[id];
    auto* op = std::get_if<Convolution>(&node.op);
    if (op && op->quantized &&
        (beside_groups[id] || is_stem(schedule, node) || !suits_int8(*op, filters[*op->quantized])))
      op->quantized.reset();
  }
}

// Between floats, a 1x1 convolution takes no longer than the copy that would round its input.
void keep_lone_pointwise_in_float(Schedule& schedule) {
  const auto holds_bytes = [&](ValueId id) { return schedule.types[id].element == ElementType::kUint8; };
  for (ValueId id = 0; id < std::ssize(schedule.nodes); ++id) {
    Node& node = schedule.nodes[id];
    auto* op = std::get_if<Convolution>(&node.op);
    if (op && op->window.taps() == 1 && !holds_bytes(id) && std::ranges::none_of(node.inputs, holds_bytes))
      op->quantized.reset();
  }
}

// The readers of a value round it alike, so they share one copy.
void copy_float_inputs(Schedule& schedule, std::span<const QuantizedFilters> filters) {
  Schedule result{.nodes = {schedule.nodes[0]}, .shapes = {schedule.shapes[0]}, .types = {schedule.types[0]}};
  std::vector<ValueId> renamed(schedule.nodes.size());
  std::map<ValueId, ValueId> copies;
  for (std::size_t id = 1; id < schedule.nodes.size(); ++id) {
    Node node = schedule.nodes[id];
    for (ValueId& input : node.inputs) input = renamed[input];
    const auto* op = std::get_if<Convolution>(&node.op);
    if (op && op->quantized && result.types[node.inputs[0]].element != ElementType::kUint8) {
      const auto [copy, is_new] = copies.try_emplace(node.inputs[0]);
      if (is_new)
        copy->second = result.add({Copy{}, {node.inputs[0]}, node.layer}, filters[*op->quantized].input);
      node.inputs[0] = copy->second;
    }
    renamed[id] = result.add(std::move(node), schedule.types[id]);
  }
  for (const ValueId output : schedule.outputs) result.outputs.push_back(renamed[output]);
  schedule = std::move(result);
}

}  // namespace

void quantize_values(Schedule& schedule, std::span<const QuantizedFilters> filters) {
  keep_float_where_faster(schedule, filters);
  assign_narrow_types(schedule, [&](const Convolution& op) -> std::optional<ValueType> {
    if (op.quantized) return filters[*op.quantized].input;
    // A stem reads floats, but can write bytes.
    const auto is_own = [&](const Node& node) { return std::get_if<Convolution>(&node.op) == &op; };
    return is_fusable(op.activation) && is_stem(schedule, *std::ranges::find_if(schedule.nodes, is_own))
               ? std::optional(ValueType{})
               : std::nullopt;
  });
  keep_lone_pointwise_in_float(schedule);
  copy_float_inputs(schedule, filters);
}

int alignment_of(const Schedule& schedule) {
  const bool has_bytes = std::ranges::count(schedule.types, ElementType::kUint8, &ValueType::element) > 0;
  return has_bytes ? 2 * kChannelRun : kChannelRun;
}

}  // namespace duskdet::cuda
