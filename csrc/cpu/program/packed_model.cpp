#include "cpu/program/packed_model.h"

#include <algorithm>
#include <iterator>

namespace duskdet::cpu {

PackedModel::PackedModel(FoldedModel& model, Precision precision, Workspace& workspace)
    : kernels_(workspace.kernels()), precision_(precision) {
  std::size_t floats = 0;
  for (const Node& node : model.graph.nodes) {
    const auto* op = std::get_if<Convolution>(&node.op);
    if (!op) continue;
    const auto channels =
        static_cast<int>(model.values[op->weights].size() / op->filters / op->window.taps()) * op->groups;
    const FilterLayout layout = choose_layout(*op, channels, kernels_, precision_);
    if (biases_.try_emplace(*op->bias, floats).second)
      floats += round_up<std::size_t>(op->filters, kLineFloats);
    if (weights_.try_emplace({op->weights, layout}, floats).second)
      floats += round_up<std::size_t>(layout.floats(), kLineFloats);
  }
  memory_ = Buffer(floats);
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

}  // namespace duskdet::cpu
