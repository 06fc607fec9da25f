// How the wgmma kernel cuts a convolution into tiles, and its shared memory into rings.
//
// A tile is a stretch of consecutive positions, which number the output pixels of the whole batch. Its input
// comes in patches: one channel block of consecutive positions, copied in im2col mode. Along an axis with
// stride 1, the taps can share a patch. The positions then include a margin that is read as zeros, and every
// tap finds its pixels a fixed number of rows further into the patch. A 3x3 window so fetches the input about
// twice, not nine times. Results at positions in the margin are dropped.
#pragma once

#include <optional>

#include "convolution/filters.h"
#include "convolution/task.h"
#include "device/context.h"

namespace duskdet::cuda {

inline constexpr int kWarpgroupPixels = 64, kLoaderWarps = 2;
inline constexpr int kMaxSlots = 32;  // Of a ring.

// A full and an empty barrier for each slot of both rings, then a spare one.
inline constexpr int kRingBarriers = 2 * kMaxSlots, kBarrierBytes = 8 * (2 * kRingBarriers + 1);

DUSKDET_PORTABLE constexpr int max_tile_filters(bool is_followed) { return is_followed ? 128 : 256; }

// The registers that a thread may have set the most warpgroups, and with it how many blocks fit.
DUSKDET_PORTABLE constexpr int max_warpgroups(int tile_filters, bool is_followed) {
  return tile_filters > 128 ? 2 : is_followed && tile_filters > 64 ? 3 : 4;
}

// Whether the kernel has a loop for slots of that many steps. Each one costs time to compile.
DUSKDET_PORTABLE constexpr bool has_slot_loop(int tile_filters, int depth, int steps) {
  return steps == 1 || (steps == 3 ? tile_filters <= 128 : tile_filters <= 64 && depth == 64);
}

struct AxisPlan {
  int positions;  // Per image, the margin included.
  int patches;    // That cover the axis's taps.
  int taps;       // Per patch.
};

struct WarpgroupPlan {
  AxisPlan y, x;
  int filter_tiles, tiles, blocks;
  int patch_pixels;
  int stack;  // Patches in one slot. Above 1 only where each serves a single tap.
  int loads;  // Slots of patches per tile.
  int patch_slot_bytes, patch_slots;
  int steps_per_slot, filter_slot_bytes, filter_slots;  // A step is one tap of one channel block.
  bool filters_resident;  // The ring holds all of the block's filters, so only its first tile fetches them.
  int follower_offset;    // Of a follower's filters, which lie behind the rings.
  int ring_bytes;

  DUSKDET_PORTABLE int steps_per_load() const { return y.taps * x.taps * stack; }

  // It counts the sums that a split tile gathers, or the filters of a follower.
  DUSKDET_PORTABLE int spare_barrier() const { return ring_bytes + 8 * 2 * kRingBarriers; }
};

// Empty if the tactic cannot run the task.
std::optional<WarpgroupPlan> plan_warpgroups(const ConvolutionTask& task, const Tactic& tactic,
                                             const FilterLayout& layout, const DeviceProperties& device);

}  // namespace duskdet::cuda
