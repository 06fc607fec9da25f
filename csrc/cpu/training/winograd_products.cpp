// The weight gradient of a 3x3 convolution, as the derivative of Winograd's F(4x4, 3x3). Each tile of the
// input and of the gradient is transformed to 36 points. Their products are summed over the tiles, point by
// point, and transformed to the nine taps once: a quarter of the plain products.
#include <algorithm>

#include "cpu/convolution/convolution.h"
#include "cpu/convolution/winograd_scheme.h"
#include "cpu/training/partial_sums.h"

namespace duskdet::cpu {
namespace {

constexpr int kTile = 4, kSide = 6, kPoints = kSide * kSide;
// The points of so many tiles, and a task's sums, stay in L2.
constexpr int kDepth = 32, kMaxFilters = 64;
constexpr int kMinSplitTiles = 128;  // For the last transform to be a small part of a task.

int tiles_of(Shape output) { return output.n * ceil_div(output.h, kTile) * ceil_div(output.w, kTile); }

class WinogradProducts {
 public:
  explicit WinogradProducts(const WeightGradientTask& task)
      : task_(task),
        kernels_(task.workspace.kernels()),
        channels_(task.input.shape.c, kMaxWinogradChannels, kernels_.lanes),
        filters_(task.op.filters, kMaxFilters, kernels_.panel),
        splits_(tiles_of(task.gradient.shape), split_tiles(), 1),
        input_points_(spread(kDepth * channels_.size)),
        gradient_points_(spread(kDepth * filters_.size)),
        sum_points_(spread(channels_.size * filters_.size)),
        sums_({1, splits_.blocks, 9, channels_.count, filters_.count}, task.partial_sums, kernels_.lanes) {}

  PartialSums run() const {
    const std::size_t scratch_floats = kPoints * (input_points_ + gradient_points_ + sum_points_);
    task_.workspace.for_each(
        blocks() * splits_.blocks, scratch_floats, [&](std::int64_t task, int thread, float* scratch) {
          const std::int64_t across = task % filters_.blocks, down = task % blocks() / filters_.blocks;
          multiply({channels_.first(down), channels_.length(down), filters_.first(across),
                    filters_.length(across)},
                   static_cast<int>(task / blocks()), scratch, task_.workspace.prefetch_list(thread));
        });
    return sums_;
  }

 private:
  struct Block {
    int channel, channels, filter, filters;
  };

  struct Tile {
    int image, top, left;
    Size size;
  };

  int blocks() const { return channels_.blocks * filters_.blocks; }

  int split_tiles() const {
    const int splits = ceil_div(kWeightGradientTasks, blocks());
    return std::max(ceil_div(tiles_of(task_.gradient.shape), splits), kMinSplitTiles);
  }

  Tile tile_at(int index) const {
    const Shape out = task_.gradient.shape;
    const int across = ceil_div(out.w, kTile), down = ceil_div(out.h, kTile);
    const int top = index / across % down * kTile, left = index % across * kTile;
    return {index / across / down, top, left, {std::min(kTile, out.w - left), std::min(kTile, out.h - top)}};
  }

  void transform(Tile tile, Block block, float* inputs, float* gradients) const {
    const HostView<const float> input = task_.input, gradient = task_.gradient;
    kernels_.winograd[static_cast<int>(WinogradScheme::kFour)].input(
        {.tile = {kTile, kTile},
         .channels = block.channels,
         .map = {input.pixel(tile.image, 0, 0) + block.channel, input.stride},
         .map_size = input.shape.size(),
         .left = task_.op.window.x.source(tile.left, 0),
         .top = task_.op.window.y.source(tile.top, 0),
         .points = {inputs, input_points_}});
    kernels_.gradient_to_points({tile.size,
                                 block.filters,
                                 {gradient.pixel(tile.image, tile.top, tile.left) + block.filter,
                                  std::ptrdiff_t{gradient.stride} * gradient.shape.w, gradient.stride},
                                 {gradients, kSide * gradient_points_, gradient_points_}});
  }

  // Of the input, the pixels under the tile's lower taps. Its neighbours bring the rest.
  void prefetch(Tile tile, Block block, PrefetchList& ahead) const {
    const HostView<const float> input = task_.input, gradient = task_.gradient;
    for (int y = tile.top; y < tile.top + tile.size.height; ++y) {
      ahead.add({gradient.pixel(tile.image, y, tile.left) + block.filter, gradient.stride}, tile.size.width,
                block.filters);
      if (y + 1 < input.shape.h && tile.left + tile.size.width <= input.shape.w) {
        ahead.add({input.pixel(tile.image, y + 1, tile.left) + block.channel, input.stride}, tile.size.width,
                  block.channels);
      }
    }
  }

  void multiply(Block block, int split, float* scratch, PrefetchList& ahead) const {
    float *const inputs = scratch, *const gradients = inputs + kPoints * input_points_;
    float* const sums = gradients + kPoints * gradient_points_;
    const int begin = splits_.first(split), end = begin + splits_.length(split);
    const EvenBlocks passes(end - begin, kDepth, 1);
    for (int pass = 0; pass < passes.blocks; ++pass) {
      const int first = begin + passes.first(pass), depth = passes.length(pass);
      for (int i = 0; i < depth; ++i)
        transform(tile_at(first + i), block, inputs + i * channels_.size, gradients + i * filters_.size);
      ahead.clear();
      for (int i = first + depth; i < std::min(first + 2 * depth, end); ++i)
        prefetch(tile_at(i), block, ahead);
      ahead.split_into(kPoints);
      for (int point = 0; point < kPoints; ++point) {
        kernels_.gemm({.rows = block.channels,
                       .columns = block.filters,
                       .depth = depth,
                       .a = {inputs + point * input_points_, 1},
                       .b = {gradients + point * gradient_points_, filters_.size},
                       .b_panel_stride = kernels_.panel,
                       .c = {sums + point * sum_points_, filters_.size},
                       .a_step = channels_.size,
                       .accumulate = pass > 0,
                       .prefetch = ahead.next()});
      }
    }
    for (std::ptrdiff_t c = 0; c < block.channels; ++c) {
      kernels_.points_to_taps({{kSide, kSide},
                               block.filters,
                               {sums + c * filters_.size, kSide * sum_points_, sum_points_},
                               {sums_.of(0, split) + (block.channel + c) * sums_.stride() + block.filter,
                                3 * sums_.tap_stride(), sums_.tap_stride()}});
    }
  }

  const WeightGradientTask& task_;
  const KernelSet& kernels_;
  const EvenBlocks channels_, filters_, splits_;
  const std::ptrdiff_t input_points_, gradient_points_, sum_points_;  // From one point to the next.
  const PartialSums sums_;
};

}  // namespace

bool suits_winograd_points(const Convolution& op, Shape input, Shape output) {
  constexpr int kMinChannels = 16, kMinTiles = 16;
  const auto is_plain = [](const Axis& axis) {
    return axis.size == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  // Tiles that mostly lie outside the map save nothing.
  const bool fills_tiles = output.pixels() >= std::int64_t{tiles_of(output)} * 6;
  return op.groups == 1 && is_plain(op.window.y) && is_plain(op.window.x) && fills_tiles &&
         std::min(input.c, op.filters) >= kMinChannels && tiles_of(output) >= kMinTiles;
}

PartialSums multiply_winograd_points(const WeightGradientTask& task) { return WinogradProducts(task).run(); }

}  // namespace duskdet::cpu
