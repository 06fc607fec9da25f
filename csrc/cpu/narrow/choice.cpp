#include "cpu/narrow/choice.h"

#include "passes/narrow_types.h"

namespace duskdet::cpu {
namespace {

// In float, a light layer runs in one chain with the depthwise layer beside it, and the map between them
// never leaves the cache. It takes so many weights for cheaper products to make up for that.
constexpr std::size_t kMinWeightsBesideGroups = 4096;
constexpr int kMinFiltersOnTiles = 16;
constexpr std::size_t kMinChannelsInBf16 = 8;

// The layers beside a grouped one, and a first layer that leads to those.
std::vector<bool> find_chain_links(std::span<const Node> nodes) {
  std::vector<bool> links = find_neighbours_of_groups(nodes);
  for (std::size_t id = 1; id < nodes.size(); ++id) {
    const ValueId source = nodes[id].inputs[0];
    if (links[id] && nodes[source].inputs == std::vector{0}) links[source] = true;
  }
  return links;
}

}  // namespace

void keep_float_where_faster(FoldedModel& model, bool has_dot_product) {
  const std::vector<bool> may_chain = find_chain_links(model.graph.nodes);
  for (std::size_t id = 0; id < may_chain.size(); ++id) {
    auto* op = std::get_if<Convolution>(&model.graph.nodes[id].op);
    if (!op || !op->quantized) continue;
    QuantizedFilters& filters = model.quantized[*op->quantized];
    const bool chained = may_chain[id] && filters.weights.size() < kMinWeightsBesideGroups;
    if (has_dot_product && op->groups == 1 && !chained) continue;
    filters = {};
    op->quantized.reset();
  }
}

std::vector<const Convolution*> choose_bf16_on_tiles(const Graph& graph) {
  const std::vector<bool> may_chain = find_chain_links(graph.nodes);
  std::vector<const Convolution*> chosen;
  for (std::size_t id = 0; id < graph.nodes.size(); ++id) {
    const auto* op = std::get_if<Convolution>(&graph.nodes[id].op);
    if (op && op->groups == 1 && op->filters >= kMinFiltersOnTiles && !may_chain[id]) chosen.push_back(op);
  }
  return chosen;
}

// A first layer's products are few, and rounding its image and its weights costs much accuracy.
ElementType choose_float_type(const Convolution& op, const ParameterValues& values) {
  const std::size_t channels = values[op.weights].size() / op.filters / op.window.taps();
  return channels < kMinChannelsInBf16 ? ElementType::kFp32 : ElementType::kBf16;
}

}  // namespace duskdet::cpu
