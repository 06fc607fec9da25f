// Winograd's products in bf16. Only F(2x2, 3x3) keeps its rounding error near a direct convolution's. Its
// transformed weights are smaller in bf16 than plain ones in fp32, so they are stored.
#include <algorithm>
#include <utility>
#include <vector>

#include "cpu/winograd_layer.h"

namespace duskdet::cpu {
namespace {

constexpr int kMostTiles = 72;  // In a block. Each weight that comes from memory serves so many.
constexpr int kGroupFilters = kMostWinogradChannels;  // That are transformed back together.
constexpr int kLeastBlocksPerThread = 4;

class Bf16Products {
 public:
  Bf16Products(const WinogradLayer& layer, Workspace& workspace)
      : layer_(layer),
        layout_(layer.filters().layout),
        grid_(layer.grid()),
        workspace_(workspace),
        depth_(layout_.depth_of(layout_.channels)),
        block_tiles_(
            static_cast<int>(ceil_div(grid_.size(), ceil_div<std::int64_t>(grid_.size(), kMostTiles)))),
        input_point_(spread(std::ptrdiff_t{block_tiles_} * depth_)),
        product_point_(spread(block_tiles_ * kGroupFilters)),
        slots_(workspace.threads()) {}

  void run() {
    const std::int64_t blocks = ceil_div<std::int64_t>(grid_.size(), block_tiles_);
    const int groups = ceil_div(layout_.filters, kGroupFilters);
    // Threads that share a block must each transform its input, so they do that only if blocks are few.
    const int parts = blocks < kLeastBlocksPerThread * workspace_.threads() ? groups : 1;
    const std::size_t scratch_floats = layout_.taps * (input_point_ + product_point_);
    workspace_.for_each(blocks * parts, scratch_floats, [&](std::int64_t task, int thread, float* scratch) {
      Slot& slot = slots_[thread];
      float *const inputs = scratch, *const products = scratch + layout_.taps * input_point_;
      if (std::exchange(slot.index, task / parts) != task / parts) transform_inputs(slot, inputs);
      for (int group = static_cast<int>(task % parts); group < groups; group += parts)
        compute_group(slot.block, group * kGroupFilters, inputs, products);
    });
  }

 private:
  // The block whose input a thread has in its scratch.
  struct alignas(128) Slot {
    std::int64_t index = -1;
    TileGrid::Block block;
  };

  // `inputs` is [point][tile][pair].
  void transform_inputs(Slot& slot, float* inputs) const {
    grid_.list(slot.index * block_tiles_, std::min((slot.index + 1) * block_tiles_, grid_.size()),
               slot.block);
    for (const Tile& tile : slot.block.tiles) {
      layer_.transform_input(tile, 0, layout_.channels, {inputs, input_point_});
      inputs += depth_;
    }
  }

  // `products` is [point][tile][filter].
  void compute_group(const TileGrid::Block& block, int filter, const float* inputs, float* products) const {
    const int filters = std::min(kGroupFilters, layout_.filters - filter), side = layer_.scheme().points();
    const float* const all_weights = layer_.filters().weights;
    const std::size_t point_floats = depth_ * layout_.panel;
    std::size_t offset = filter / layout_.panel * layout_.panel_floats();
    for (int f = 0; f < filters; f += layout_.panel) {
      for (int point = 0; point < layout_.taps; ++point, offset += point_floats) {
        const auto [first, end] = grid_.users_of_point(block, point / side, point % side);
        if (first == end) continue;
        workspace_.kernels().bf16.gemm(
            {.rows = end - first,
             .columns = std::min(layout_.panel, filters - f),
             .depth = depth_,
             .a = {inputs + point * input_point_ + first * depth_, depth_},
             .b = {all_weights + offset, layout_.panel},
             .c = {products + point * product_point_ + first * kGroupFilters + f, kGroupFilters},
             .next_b = all_weights + (offset + point_floats) % layout_.floats()});
      }
    }
    for (const Tile& tile : block.tiles) {
      layer_.transform_output(tile, filter, filters, {products, product_point_});
      products += kGroupFilters;
    }
  }

  const WinogradLayer& layer_;
  const FilterLayout& layout_;
  const TileGrid& grid_;
  Workspace& workspace_;
  const int depth_, block_tiles_;
  const std::ptrdiff_t input_point_, product_point_;  // Floats from one to the next.
  std::vector<Slot> slots_;
};

}  // namespace

void multiply_bf16(const WinogradLayer& layer, Workspace& workspace) { Bf16Products(layer, workspace).run(); }

}  // namespace duskdet::cpu
