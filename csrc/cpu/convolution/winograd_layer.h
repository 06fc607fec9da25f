// The two ends of a Winograd convolution: from the input map to a tile's points, and from its products to the
// output map.
#pragma once

#include <algorithm>

#include "cpu/convolution/convolution.h"
#include "cpu/convolution/winograd_tiles.h"

namespace duskdet::cpu {

class WinogradLayer {
 public:
  WinogradLayer(WinogradScheme scheme, const PackedConvolution& op, HostView<const float> input,
                HostView<float> output, bool pool, const KernelSet& kernels)
      : scheme_(info_of(scheme)),
        transforms_(kernels.winograd[static_cast<int>(scheme)]),
        op_(op),
        input_(input),
        output_(output),
        shrink_(pool ? 2 : 1),
        grid_(scheme_, {output.shape.n, output.shape.c, output.shape.h * shrink_, output.shape.w * shrink_}) {
  }

  const PackedFilters& filters() const { return op_.filters; }
  const SchemeInfo& scheme() const { return scheme_; }
  const WinogradKernels& transforms() const { return transforms_; }
  const TileGrid& grid() const { return grid_; }

  void transform_input(const Tile& tile, int channel, int channels, TilePoints<float> points) const {
    const int values_in_float = op_.filters.layout.is_bf16() ? 2 : 1;
    for (int c = 0; c < channels; c += kMaxWinogradChannels) {
      transforms_.input({tile.size,
                         std::min(kMaxWinogradChannels, channels - c),
                         {input_.pixel(tile.image, 0, 0) + channel + c, input_.stride},
                         input_.shape.size(),
                         op_.window.x.source(tile.left, 0),
                         op_.window.y.source(tile.top, 0),
                         {points.data + c / values_in_float, points.stride}});
    }
  }

  void transform_output(const Tile& tile, int filter, int filters, TilePoints<const float> products) const {
    const std::int64_t pixel = first_output(tile);
    for (int f = 0; f < filters; f += kMaxWinogradChannels) {
      transforms_.output({tile.size,
                          std::min(kMaxWinogradChannels, filters - f),
                          {products.data + f, products.stride},
                          op_.filters.bias ? op_.filters.bias + filter + f : nullptr,
                          {output_.pixel(pixel) + filter + f, output_.stride},
                          output_.shape.w,
                          op_.epilogue_at(pixel, filter + f),
                          shrink_ > 1});
    }
  }

  // What each of these tiles does not share with the one before it.
  void prefetch_inputs(std::int64_t first_tile, int tiles, PrefetchList& ahead) const {
    const int span = scheme_.tile * scheme_.stride;
    for (std::int64_t i = first_tile; i < std::min(first_tile + tiles, grid_.size()); ++i) {
      const Tile tile = grid_[i];
      const int top = op_.window.y.source(tile.top, 0),
                left = std::max(op_.window.x.source(tile.left, 0) + scheme_.points() - span, 0);
      const int pixels = std::min(span, input_.shape.w - left);
      for (int y = std::max(top, 0); y < std::min(top + scheme_.points(), input_.shape.h) && pixels > 0; ++y)
        ahead.add({input_.pixel(tile.image, y, left), input_.stride}, pixels, input_.shape.c);
    }
  }

  void prefetch_outputs(const TileGrid::Block& block, int filter, int filters, PrefetchList& ahead) const {
    for (const Tile& tile : block.tiles) {
      std::int64_t pixel = first_output(tile);
      for (int y = 0; y < tile.size.height / shrink_; ++y, pixel += output_.shape.w) {
        ahead.add({output_.pixel(pixel) + filter, output_.stride}, tile.size.width / shrink_, filters);
        if (op_.epilogue.residual.data)
          ahead.add(op_.epilogue_at(pixel, filter).residual, tile.size.width, filters);
      }
    }
  }

 private:
  std::int64_t first_output(const Tile& tile) const {
    return (std::int64_t{tile.image} * output_.shape.h + tile.top / shrink_) * output_.shape.w +
           tile.left / shrink_;
  }

  const SchemeInfo& scheme_;
  const WinogradKernels& transforms_;
  const PackedConvolution& op_;
  const HostView<const float> input_;
  const HostView<float> output_;
  const int shrink_;  // 2 with a pool.
  const TileGrid grid_;
};

// How the products between the two ends are computed, for each of the Winograd layouts.
void multiply_fp32(const WinogradLayer& layer, Workspace& workspace);
void multiply_bf16(const WinogradLayer& layer, Workspace& workspace);

}  // namespace duskdet::cpu
