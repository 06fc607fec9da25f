#include "passes/schedule.h"

#include <algorithm>
#include <utility>

namespace duskdet {
namespace {

bool is_identity(const Op& op) {
  const auto* activate = std::get_if<Activate>(&op);
  const auto* upsample = std::get_if<Upsample>(&op);
  return std::holds_alternative<Dropout>(op) || (activate && activate->activation == Activation::kLinear) ||
         (upsample && upsample->stride == 1 && upsample->scale == 1);
}

Schedule select(std::span<const Node> nodes, std::span<const ValueType> types, Shape input,
                std::span<const ValueId> outputs) {
  std::vector<bool> needed(nodes.size());
  for (const ValueId output : outputs) needed[output] = true;
  for (std::size_t id = nodes.size(); id-- > 0;) {
    if (!needed[id]) continue;
    for (const ValueId source : nodes[id].inputs) needed[source] = true;
  }
  Schedule schedule{.nodes = {nodes[0]}, .shapes = {input}, .types = {types[0]}};
  std::vector<ValueId> renamed(nodes.size());
  for (std::size_t id = 1; id < nodes.size(); ++id) {
    if (!needed[id]) continue;
    Node node = nodes[id];
    for (ValueId& source : node.inputs) source = renamed[source];
    renamed[id] = is_identity(node.op) ? node.inputs[0] : schedule.add(std::move(node), types[id]);
  }
  for (const ValueId output : outputs) schedule.outputs.push_back(renamed[output]);
  return schedule;
}

}  // namespace

ValueId Schedule::add(Node node, std::optional<ValueType> type) {
  types.push_back(type.value_or(types[node.inputs[0]]));
  shapes.push_back(output_shape(node.op, input_shapes(node, shapes)));
  nodes.push_back(std::move(node));
  return static_cast<ValueId>(nodes.size()) - 1;
}

Schedule select_for_inference(const Graph& graph, Shape input, std::span<const ValueId> outputs,
                              ValueType type) {
  return select(graph.nodes, std::vector(graph.nodes.size(), type), input, outputs);
}

void fuse_epilogues(Schedule& schedule) {
  const std::vector<int> readers = count_readers(schedule.nodes, schedule.outputs);
  const auto open_convolution = [&](ValueId value) {
    const Node& node = schedule.nodes[value];
    return readers[value] == 1 && node.inputs.size() == 1 ? std::get_if<Convolution>(&node.op) : nullptr;
  };
  // The fused node takes the place of its last part, where all of its inputs exist.
  const auto absorb = [&](Node& node, ValueId convolution) -> Convolution& {
    node = schedule.nodes[convolution];
    return std::get<Convolution>(node.op);
  };
  for (Node& node : schedule.nodes) {
    if (const auto* activate = std::get_if<Activate>(&node.op)) {
      const Activation activation = activate->activation;
      const Convolution* source = open_convolution(node.inputs[0]);
      if (source && source->activation == Activation::kLinear)
        absorb(node, node.inputs[0]).activation = activation;
    } else if (const auto* add = std::get_if<Add>(&node.op);
               add && node.inputs.size() == 2 && is_plain_sum(*add, input_shapes(node, schedule.shapes))) {
      const Activation activation = add->activation;
      ValueId later = std::ranges::max(node.inputs), earlier = std::ranges::min(node.inputs);
      if (!open_convolution(later)) std::swap(later, earlier);
      if (!open_convolution(later)) continue;
      absorb(node, later).final_activation = activation;
      node.inputs.push_back(earlier);
    }
  }
  schedule = select(schedule.nodes, schedule.types, schedule.shapes[0], schedule.outputs);
}

}  // namespace duskdet
