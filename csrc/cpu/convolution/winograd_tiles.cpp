#include "cpu/convolution/winograd_tiles.h"

#include <algorithm>

namespace duskdet::cpu {
namespace {

consteval SchemeInfo make_info(WinogradScheme scheme) {
  return {full_tile(scheme), scheme == WinogradScheme::kStrided ? 2 : 1,
          winograd_axis(scheme, full_tile(scheme))};
}

}  // namespace

const SchemeInfo& info_of(WinogradScheme scheme) {
  using enum WinogradScheme;
  static constexpr std::array kInfo = {make_info(kFour), make_info(kSix), make_info(kStrided),
                                       make_info(kTwo)};
  return kInfo[static_cast<int>(scheme)];
}

TileGrid::TileGrid(const SchemeInfo& scheme, Shape output)
    : side_(scheme.tile),
      output_(output),
      grid_{ceil_div(output.w, side_), ceil_div(output.h, side_)},
      edge_points_{scheme.edge_points(output.w), scheme.edge_points(output.h)} {}

Tile TileGrid::operator[](std::int64_t index) const {
  const int row = static_cast<int>(index / grid_.width);
  const int top = row % grid_.height * side_, left = static_cast<int>(index % grid_.width) * side_;
  return {
      row / grid_.height, top, left, {std::min(side_, output_.w - left), std::min(side_, output_.h - top)}};
}

void TileGrid::list(std::int64_t first, std::int64_t end, Block& block) const {
  const auto kind_of = [&](const Tile& tile) {
    const bool low = tile.size.height < side_;
    return tile.size.width < side_ ? 2 + low : 1 - low;
  };
  block.tiles.clear();
  block.ends = {};
  for (std::int64_t index = first; index < end; ++index) {
    const Tile tile = (*this)[index];
    int kind = kind_of(tile);
    block.tiles.insert(block.tiles.begin() + block.ends[kind], tile);
    for (; kind < 4; ++kind) ++block.ends[kind];
  }
}

}  // namespace duskdet::cpu
