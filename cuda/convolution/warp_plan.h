// How the mma.sync kernel cuts a convolution into tiles and slabs.
#pragma once

#include <array>

#include "convolution/filters.h"
#include "convolution/shared_taps.h"
#include "device/context.h"

namespace duskdet::cuda {

// A unit is this many channels of one tap, or of three neighbouring taps that share a copy of the input. In a
// shallow layer it is half as many of two taps.
inline constexpr int kUnitChannels = 32, kUnitBytes = 2 * kUnitChannels;
inline constexpr int kMaxWarpStages = 8;

// How slabs reach shared memory. Without cp.async they are staged in registers, which not every kernel has to
// spare.
enum class Copies { kAsync, kStaged, kEither };

struct WarpShape {
  int pixels, filters;            // Of a block's tile.
  int warp_pixels, warp_filters;  // Of a warp's part of it.
  int split;                      // Warps that share such a part, each summing some of a slab's channels.
  int units;                      // In a slab, which is what the block fetches at once.
  int blocks;                     // On a multiprocessor, as far as the registers go.
  Sharing sharing;
  Copies copies;

  constexpr int warps() const { return pixels / warp_pixels * (filters / warp_filters) * split; }
  constexpr bool shares() const { return sharing == Sharing::kRow; }
  constexpr bool offers(bool staged) const { return copies != (staged ? Copies::kAsync : Copies::kStaged); }
  constexpr int taps() const { return shares() ? kSharedTaps : 1; }  // Of a unit.
  constexpr int row_bytes() const { return units * kUnitBytes; }
  constexpr int slab_bytes() const { return (pixels + taps() * filters) * row_bytes(); }
  constexpr int partial_sum_bytes() const { return split > 1 ? split * pixels * filters * 4 : 0; }

  // Where taps share the input, its last rows are zeros. They span all banks, and stand in for padding.
  constexpr int zero_rows() const { return shares() ? 128 / row_bytes() : 0; }
  constexpr int results() const { return pixels - zero_rows() - (taps() - 1); }
};

// Each is a kernel to compile, so these are only those that win some layers of the benchmark's models.
inline constexpr std::array kWarpShapes = std::to_array<WarpShape>({
    {256, 128, 64, 64, 1, 1, 1, Sharing::kRow, Copies::kAsync},
    {256, 128, 64, 64, 1, 1, 1, Sharing::kNone, Copies::kStaged},
    {128, 128, 64, 64, 1, 1, 2, Sharing::kNone, Copies::kEither},
    {128, 128, 64, 32, 1, 1, 1, Sharing::kRow, Copies::kStaged},
    {256, 64, 64, 64, 1, 1, 2, Sharing::kNone, Copies::kEither},
    {128, 64, 64, 32, 1, 1, 3, Sharing::kRow, Copies::kEither},
    {128, 64, 64, 32, 1, 1, 4, Sharing::kNone, Copies::kAsync},
    {128, 64, 64, 32, 1, 1, 3, Sharing::kNone, Copies::kStaged},
    {128, 32, 32, 32, 1, 1, 4, Sharing::kRow, Copies::kEither},
    {128, 32, 32, 32, 1, 1, 4, Sharing::kNone, Copies::kEither},
    {64, 64, 32, 32, 1, 2, 3, Sharing::kNone, Copies::kEither},
    {128, 64, 64, 32, 2, 2, 1, Sharing::kRow, Copies::kAsync},
    {128, 64, 64, 32, 2, 2, 1, Sharing::kNone, Copies::kStaged},
    {64, 32, 64, 32, 4, 2, 2, Sharing::kRow, Copies::kEither},
    {32, 32, 32, 32, 4, 2, 4, Sharing::kRow, Copies::kEither},
    {32, 32, 32, 32, 4, 2, 4, Sharing::kNone, Copies::kEither},
});

struct WarpPlan {
  int shape;  // In kWarpShapes.
  int slabs;
  int stages;  // Of the ring of slabs. Under 2 if the tactic does not fit.
  int shared_bytes;
  std::int64_t pixel_tiles;
  int filter_tiles;

  WarpPlan(const ConvolutionTask& task, const Tactic& tactic, const DeviceProperties& device);
};

}  // namespace duskdet::cuda
