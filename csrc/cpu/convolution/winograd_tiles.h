// How a map is cut into Winograd tiles.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "core/shape.h"
#include "cpu/convolution/winograd_scheme.h"

namespace duskdet::cpu {

// What the code that schedules a scheme needs to know of it.
struct SchemeInfo {
  int tile, stride;
  WinogradAxis axis;

  // Along a side of so many outputs. It reads as many inputs as it has points.
  int points(int outputs) const { return (outputs - 1) * stride + 3; }
  int points() const { return axis.input.rows; }
  int weights() const { return axis.weights.rows; }
  // Along the last tile of a map's side.
  int edge_points(int side) const { return points((side - 1) % tile + 1); }
};

const SchemeInfo& info_of(WinogradScheme scheme);

struct Tile {
  int image, top, left;
  Size size;
};

class TileGrid {
 public:
  TileGrid(const SchemeInfo& scheme, Shape output);

  std::int64_t size() const { return std::int64_t{output_.n} * grid_.height * grid_.width; }

  // Tiles are numbered by image, row and column.
  Tile operator[](std::int64_t index) const;

  // Consecutive tiles, whose products are computed together.
  struct Block {
    // In the order: too low, whole, too narrow, both. The tiles that use any one point are then adjacent.
    std::vector<Tile> tiles;
    std::array<int, 4> ends{};  // Of those four kinds.
  };
  void list(std::int64_t first, std::int64_t end, Block& block) const;

  struct Range {
    int first, end;
  };
  Range users_of_point(const Block& block, int row, int column) const {
    const bool in_low = row < edge_points_.height, in_narrow = column < edge_points_.width;
    return {in_low ? 0 : block.ends[0], block.ends[!in_narrow ? 1 : !in_low ? 2 : 3]};
  }

 private:
  int side_;
  Shape output_;
  Size grid_, edge_points_;
};

}  // namespace duskdet::cpu
