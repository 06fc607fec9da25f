// Winograd's products in fp32. A block of tiles is multiplied point by point with a group of filters.
//
// Transformed weights are four to seven times the size of plain ones, and reading them from memory takes
// longer than making them. So they are never stored: each run transforms them into the cache just before
// their use.
#include <algorithm>
#include <utility>
#include <vector>

#include "cpu/convolution/winograd_layer.h"

namespace duskdet::cpu {
namespace {

// With no more channels times filters, a thread keeps all transformed weights, and its blocks can be small.
constexpr int kResidentWeights = 64 * 64;
constexpr int kResidentRegisterTiles = 2;  // In such a block.
// Otherwise a block is as large as the caches allow, so that each transformed weight serves many tiles.
constexpr int kBlockFloats = 3 << 19;
constexpr int kLargeChunk = 256;
// With fewer tiles, storing the transformed weights matters, so they are made in small chunks.
constexpr int kFewTiles = 32;

struct CacheTuning {
  int max_tiles, group_filters;
  int small_chunk, span_channels;
};
// Measured on Zen 3 and on Sapphire Rapids. The latter needs products in L2, and few tiles' weights in L1.
constexpr CacheTuning kFastL3{.max_tiles = 100, .group_filters = 64, .small_chunk = 64, .span_channels = 64};
constexpr CacheTuning kSlowL3{.max_tiles = 48, .group_filters = 32, .small_chunk = 16, .span_channels = 128};

struct Blocking {
  bool resident = false;
  std::int64_t blocks = 0;
  int block_tiles = 0;
  int chunk = 0, chunks = 0;         // Channels that one product sums over.
  int span = 1;                      // Chunks that one row of points takes in before the next row starts.
  int group_panels = 0, groups = 0;  // Filters that are transformed back together.
};

Blocking choose_blocking(const SchemeInfo& scheme, const FilterLayout& layout, std::int64_t tiles,
                         const Workspace& workspace) {
  const std::int64_t threads = workspace.threads(), channels = layout.channels;
  const int panels = layout.bundle_panels(),
            small_block = kResidentRegisterTiles * workspace.kernels().tile_rows;
  Blocking plan{.resident =
                    channels * layout.filters <= kResidentWeights && tiles >= 2 * small_block * threads};
  int chunk = layout.channels;
  if (plan.resident) {
    plan.block_tiles = small_block;
    plan.group_panels = panels;
  } else {
    const CacheTuning& tuning = has_fast_l3() ? kFastL3 : kSlowL3;
    const std::int64_t fitting = kBlockFloats / (channels * scheme.points() * scheme.points());
    std::int64_t blocks = ceil_div(tiles, std::clamp<std::int64_t>(fitting, kFewTiles, tuning.max_tiles));
    blocks = std::max(blocks, ceil_div<std::int64_t>(threads, panels));
    if (blocks > threads) blocks = round_up(blocks, threads);
    plan.block_tiles = static_cast<int>(ceil_div(tiles, blocks));

    const bool few = plan.block_tiles < kFewTiles;
    const int widest = few ? 1 : tuning.group_filters / layout.panel;
    plan.group_panels = static_cast<int>(std::clamp<std::int64_t>(
        panels * std::min(blocks, threads) / (2 * threads), 1, std::min(widest, panels)));
    chunk = few ? tuning.small_chunk : kLargeChunk;
    if (few) plan.span = tuning.span_channels / chunk;
  }
  plan.blocks = ceil_div<std::int64_t>(tiles, plan.block_tiles);
  plan.chunk =
      round_up(ceil_div(layout.channels, ceil_div(layout.channels, chunk)), workspace.kernels().lanes);
  plan.chunks = ceil_div(layout.channels, plan.chunk);
  plan.groups = ceil_div(panels, plan.group_panels);
  return plan;
}

class Fp32Products {
 public:
  Fp32Products(const WinogradLayer& layer, Workspace& workspace)
      : layer_(layer),
        scheme_(layer.scheme()),
        layout_(layer.filters().layout),
        grid_(layer.grid()),
        workspace_(workspace),
        plan_(choose_blocking(scheme_, layout_, grid_.size(), workspace)),
        points_(scheme_.points() * scheme_.points()),
        group_filters_(plan_.group_panels * layout_.panel),
        input_point_(spread(plan_.block_tiles * plan_.chunk)),
        product_point_(spread(plan_.block_tiles * group_filters_)),
        weight_column_(spread(plan_.chunk * group_filters_)),
        inputs_offset_(product_point_ * points_ +
                       weight_column_ * scheme_.weights() * (plan_.resident ? scheme_.weights() : 1)),
        scratch_floats_(inputs_offset_ + input_point_ * points_ * plan_.chunks),
        slots_(workspace.threads()) {}

  void run() {
    if (plan_.resident) return run_resident();
    for (std::int64_t first = 0; first < plan_.blocks; first += workspace_.threads()) {
      run_round(first, static_cast<int>(std::min<std::int64_t>(workspace_.threads(), plan_.blocks - first)));
    }
  }

 private:
  // A thread's scratch holds its products, its transformed weights, and one block's transformed input.
  struct alignas(128) Slot {
    TileGrid::Block block;
    bool has_weights = false;
  };

  // The weights that are transformed at a time.
  struct Piece {
    int group, chunk;
    int row;  // Of the scheme's distinct weights.
  };

  // Each thread takes whole blocks.
  void run_resident() {
    workspace_.for_each(plan_.blocks, scratch_floats_, [&](std::int64_t index, int thread, float* scratch) {
      Slot& slot = slots_[thread];
      list_block(index, slot.block);
      for (int i = 0; i < std::ssize(slot.block.tiles); ++i) transform_input(slot.block, i, scratch);
      PrefetchList& ahead = workspace_.prefetch_list(thread);
      ahead.clear();
      layer_.prefetch_outputs(slot.block, 0, layout_.filters, ahead);
      layer_.prefetch_inputs((index + 1) * plan_.block_tiles, plan_.block_tiles, ahead);
      ahead.split_into(points_);
      const bool needs_weights = !std::exchange(slot.has_weights, true);
      for (int row = 0; row < scheme_.weights(); ++row) {
        float* weights = transformed_weights(scratch) + row * scheme_.weights() * weight_column_;
        if (needs_weights) transform_weights({0, 0, row}, weights);
        multiply({0, 0, row}, slot.block, scratch, weights, scratch, ahead);
      }
      transform_outputs(slot.block, 0, scratch);
    });
  }

  // All threads transform the inputs of a few blocks, and then share out the groups of filters.
  void run_round(std::int64_t first_block, int blocks) {
    for (int b = 0; b < blocks; ++b) list_block(first_block + b, slots_[b].block);
    workspace_.for_each(blocks * plan_.block_tiles, scratch_floats_, [&](std::int64_t task, int, float*) {
      const int b = static_cast<int>(task / plan_.block_tiles),
                i = static_cast<int>(task % plan_.block_tiles);
      if (i < std::ssize(slots_[b].block.tiles)) transform_input(slots_[b].block, i, workspace_.scratch(b));
    });
    workspace_.for_each(
        blocks * plan_.groups, scratch_floats_, [&](std::int64_t task, int thread, float* scratch) {
          const int b = static_cast<int>(task / plan_.groups), group = static_cast<int>(task % plan_.groups);
          PrefetchList& ahead = workspace_.prefetch_list(thread);
          for (int first = 0; first < plan_.chunks; first += plan_.span) {
            const int end = std::min(first + plan_.span, plan_.chunks);
            const bool last = end == plan_.chunks;
            ahead.clear();
            prefetch_weights(last ? (group + 1) % plan_.groups : group, last ? 0 : end, ahead);
            if (last)
              layer_.prefetch_outputs(slots_[b].block, group * group_filters_, filters_of(group), ahead);
            ahead.split_into(points_ * (end - first));
            for (int row = 0; row < scheme_.weights(); ++row) {
              for (int chunk = first; chunk < end; ++chunk) {
                transform_weights({group, chunk, row}, transformed_weights(scratch));
                multiply({group, chunk, row}, slots_[b].block, workspace_.scratch(b),
                         transformed_weights(scratch), scratch, ahead);
              }
            }
          }
          transform_outputs(slots_[b].block, group, scratch);
        });
  }

  void list_block(std::int64_t index, TileGrid::Block& block) const {
    grid_.list(index * plan_.block_tiles, std::min((index + 1) * plan_.block_tiles, grid_.size()), block);
  }

  int channels_of(int chunk) const { return std::min(plan_.chunk, layout_.channels - chunk * plan_.chunk); }
  int filters_of(int group) const {
    return std::min(group_filters_, layout_.filters - group * group_filters_);
  }

  // [chunk][point][tile][channel]
  float* transformed_input(float* scratch, int chunk, int point, int tile) const {
    return scratch + inputs_offset_ + (std::ptrdiff_t{chunk} * points_ + point) * input_point_ +
           tile * plan_.chunk;
  }

  // [point][tile][filter]
  float* products(float* scratch, int point, int tile) const {
    return scratch + point * product_point_ + tile * group_filters_;
  }

  // [column][panel][channel][filter of the panel]
  float* transformed_weights(float* scratch) const { return products(scratch, points_, 0); }

  const float* plain_weights(int group, int panel, int chunk) const {
    return layer_.filters().weights + (group * plan_.group_panels + panel) * layout_.panel_floats() +
           std::ptrdiff_t{chunk} * plan_.chunk * layout_.taps * layout_.panel;
  }

  void transform_input(const TileGrid::Block& block, int index, float* scratch) const {
    for (int chunk = 0; chunk < plan_.chunks; ++chunk) {
      layer_.transform_input(block.tiles[index], chunk * plan_.chunk, channels_of(chunk),
                             {transformed_input(scratch, chunk, 0, index), input_point_});
    }
  }

  void transform_weights(Piece piece, float* weights) const {
    for (int panel = 0; panel * layout_.panel < filters_of(piece.group); ++panel) {
      layer_.transforms().weights({piece.row,
                                   channels_of(piece.chunk),
                                   plain_weights(piece.group, panel, piece.chunk),
                                   {weights + panel * plan_.chunk * layout_.panel, weight_column_}});
    }
  }

  // Adds to the products in `scratch` at all the points that use a piece of the weights.
  void multiply(Piece piece, const TileGrid::Block& block, float* block_scratch, const float* weights,
                float* scratch, PrefetchList& ahead) const {
    const int points = scheme_.points();
    Gemm call{.columns = filters_of(piece.group),
              .depth = channels_of(piece.chunk),
              .b_panel_stride = plan_.chunk * layout_.panel,
              .accumulate = piece.chunk > 0};
    for (int u = 0; u < points; ++u) {
      if (scheme_.axis.weight_of[u] != piece.row) continue;
      for (int v = 0; v < points; ++v) {
        const auto [first, end] = grid_.users_of_point(block, u, v);
        if (first == end) continue;
        call.rows = end - first;
        call.a = {transformed_input(block_scratch, piece.chunk, u * points + v, first), plan_.chunk};
        call.b = {weights + scheme_.axis.weight_of[v] * weight_column_, layout_.panel};
        call.c = {products(scratch, u * points + v, first), group_filters_};
        call.prefetch = ahead.next();
        workspace_.kernels().gemm(call);
      }
    }
  }

  void transform_outputs(const TileGrid::Block& block, int group, float* scratch) const {
    for (int i = 0; i < std::ssize(block.tiles); ++i) {
      layer_.transform_output(block.tiles[i], group * group_filters_, filters_of(group),
                              {products(scratch, 0, i), product_point_});
    }
  }

  void prefetch_weights(int group, int chunk, PrefetchList& ahead) const {
    for (int panel = 0; panel * layout_.panel < filters_of(group); ++panel) {
      const int channels = std::min(plan_.span * plan_.chunk, layout_.channels - chunk * plan_.chunk);
      ahead.add(plain_weights(group, panel, chunk), channels * layout_.taps * layout_.panel);
    }
  }

  const WinogradLayer& layer_;
  const SchemeInfo& scheme_;
  const FilterLayout& layout_;
  const TileGrid& grid_;
  Workspace& workspace_;
  const Blocking plan_;
  const int points_, group_filters_;
  const std::ptrdiff_t input_point_, product_point_, weight_column_;  // Floats from one to the next.
  const std::ptrdiff_t inputs_offset_, scratch_floats_;
  std::vector<Slot> slots_;
};

}  // namespace

void multiply_fp32(const WinogradLayer& layer, Workspace& workspace) { Fp32Products(layer, workspace).run(); }

}  // namespace duskdet::cpu
