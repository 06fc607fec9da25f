// Winograd's products in bf16. Only F(2x2, 3x3) keeps its rounding error near a direct convolution's. Its
// transformed weights are smaller in bf16 than plain ones in fp32, so they are stored.
#include <algorithm>
#include <vector>

#include "cpu/convolution/shared_blocks.h"
#include "cpu/convolution/winograd_layer.h"

namespace duskdet::cpu {
namespace {

constexpr int kMaxTiles = 72;  // In a block. Each weight that comes from memory serves so many.
constexpr int kGroupFilters = kMaxWinogradChannels;  // That are transformed back together.

class Bf16Products {
 public:
  Bf16Products(const WinogradLayer& layer, Workspace& workspace)
      : layer_(layer),
        layout_(layer.filters().layout),
        grid_(layer.grid()),
        workspace_(workspace),
        depth_(layout_.depth_of(layout_.channels)),
        block_tiles_(
            static_cast<int>(ceil_div(grid_.size(), ceil_div<std::int64_t>(grid_.size(), kMaxTiles)))),
        input_point_(spread(std::ptrdiff_t{block_tiles_} * depth_)),
        product_point_(spread(block_tiles_ * kGroupFilters)),
        slots_(workspace.threads()) {}

  void run() {
    share_blocks(
        workspace_, ceil_div<std::int64_t>(grid_.size(), block_tiles_),
        ceil_div(layout_.filters, kGroupFilters), layout_.taps * (input_point_ + product_point_),
        [&](std::int64_t index, int thread, float* inputs) {
          transform_inputs(index, slots_[thread].block, inputs);
        },
        [&](std::int64_t, int group, int thread, float* inputs) {
          compute_group(slots_[thread].block, group * kGroupFilters, inputs,
                        inputs + layout_.taps * input_point_);
        });
  }

 private:
  // The block whose input a thread has in its scratch.
  struct alignas(128) Slot {
    TileGrid::Block block;
  };

  // `inputs` is [point][tile][pair].
  void transform_inputs(std::int64_t index, TileGrid::Block& block, float* inputs) const {
    grid_.list(index * block_tiles_, std::min((index + 1) * block_tiles_, grid_.size()), block);
    for (const Tile& tile : block.tiles) {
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
