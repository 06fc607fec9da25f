#include "cpu/program/packed_model.h"

#include <algorithm>
#include <iterator>

#include "cpu/narrow/choice.h"

namespace duskdet::cpu {

PackedModel::PackedModel(FoldedModel& model, Precision precision, NarrowUnits units, Workspace& workspace)
    : kernels_(workspace.kernels()), precision_(precision) {
  NarrowLayers narrow;
  for (const Node& node : model.graph.nodes) {
    if (const auto* op = std::get_if<Convolution>(&node.op); op && op->quantized) narrow.emplace(*op, op);
  }
  if (precision == Precision::kBf16 && units.tiles) {
    for (const Convolution* op : choose_bf16_on_tiles(model.graph)) narrow.emplace(*op, op);
  }
  lay_out_floats(model, narrow);
  pack_narrow(model, narrow, units, workspace);
  pack_floats(model, workspace);
}

void PackedModel::lay_out_floats(const FoldedModel& model, const NarrowLayers& narrow) {
  std::size_t floats = 0;
  for (const Node& node : model.graph.nodes) {
    const auto* op = std::get_if<Convolution>(&node.op);
    if (!op || narrow.contains(Key(*op))) continue;
    const auto channels =
        static_cast<int>(model.values[op->weights].size() / op->filters / op->window.taps()) * op->groups;
    const FilterLayout layout = choose_layout(*op, channels, kernels_, precision_);
    if (biases_.try_emplace(*op->bias, floats).second)
      floats += round_up<std::size_t>(op->filters, kLineFloats);
    if (weights_.try_emplace({op->weights, layout}, floats).second)
      floats += round_up<std::size_t>(layout.floats(), kLineFloats);
  }
  memory_ = Buffer(floats);
}

// A quantised convolution with groups is left to the plain kernel.
void PackedModel::pack_narrow(FoldedModel& model, const NarrowLayers& narrow, NarrowUnits units,
                              Workspace& workspace) {
  for (auto entry = narrow.begin(); entry != narrow.end(); ++entry) {
    const auto& [key, op] = *entry;
    if (!op->quantized) {
      narrow_.try_emplace(key, *op, model.values, choose_float_type(*op, model.values), workspace);
    } else if (op->groups == 1) {
      narrow_.try_emplace(key, *op, model.quantized[*op->quantized], units, workspace);
      model.quantized[*op->quantized].weights = std::vector<std::int8_t>();
    }
    const ParameterId id = op->weights;
    const auto next = std::next(entry);
    const bool needed =
        (next != narrow.end() && next->first.weights == id) ||
        std::ranges::any_of(weights_, [&](const auto& floats) { return floats.first.first == id; });
    if (!needed) release(model.values[id]);
  }
}

void PackedModel::pack_floats(FoldedModel& model, Workspace& workspace) {
  for (auto entry = weights_.begin(); entry != weights_.end(); ++entry) {
    const auto& [id, layout] = entry->first;
    pack_filters(layout, model.values[id].data(), memory_.data() + entry->second, workspace);
    if (const auto next = std::next(entry); next == weights_.end() || next->first.first != id)
      release(model.values[id]);
  }
  for (const auto& [id, offset] : biases_) {
    const std::vector<float>& bias = model.values[id];
    std::fill_n(memory_.data() + offset, round_up<std::size_t>(bias.size(), kLineFloats), 0.f);
    std::ranges::copy(bias, memory_.data() + offset);
  }
}

PackedFilters PackedModel::filters(const Convolution& op, int channels) const {
  const FilterLayout layout = choose_layout(op, channels, kernels_, precision_);
  return {layout, memory_.data() + weights_.at({op.weights, layout}), memory_.data() + biases_.at(*op.bias)};
}

const NarrowFilters* PackedModel::narrow_filters(const Convolution& op) const {
  const auto found = narrow_.find(Key(op));
  return found == narrow_.end() ? nullptr : &found->second;
}

std::size_t PackedModel::bytes() const {
  std::size_t bytes = memory_.size() * sizeof(float);
  for (const auto& [key, filters] : narrow_) bytes += filters.bytes();
  return bytes;
}

}  // namespace duskdet::cpu
