#include "convolution/warpgroup_plan.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "convolution/algorithms.h"
#include "convolution/fused_activation.h"
#include "device/pixel_map.h"

namespace duskdet::cuda {
namespace {

std::optional<AxisPlan> plan_axis(const Axis& axis, int input, int output, bool shared) {
  if (!can_map(axis)) return std::nullopt;
  if (!shared) return AxisPlan{output, axis.size, 1};
  if (axis.stride > 1 || axis.size == 1) return std::nullopt;
  // One margin does for both sides: a window that leaves a row on the right finds the next row's left margin.
  const int positions = std::max(output, input + std::max(axis.pad_before, axis.pad_after));
  return AxisPlan{positions, 1, axis.size};
}

// Gives the rings equal reach ahead, as far as the memory goes. A slot is freed a step late, so a ring that
// wraps needs two.
bool fill_rings(WarpgroupPlan& plan, int patches_per_tile, int tiles_per_block, int budget) {
  const int slots_per_patch = plan.steps_per_load() / plan.steps_per_slot;
  const int slots_per_tile = patches_per_tile * slots_per_patch;
  const int max_patches = std::min(std::min(tiles_per_block, kMaxSlots) * patches_per_tile, kMaxSlots);
  const auto fits = [&](int patch_slots, int filter_slots) {
    return patch_slots * plan.patch_slot_bytes + filter_slots * plan.filter_slot_bytes <= budget;
  };
  const int min_patches = std::min(max_patches, plan.steps_per_load() > 3 ? 2 : 3);
  plan.filters_resident = slots_per_tile <= kMaxSlots && fits(min_patches, slots_per_tile) &&
                          (tiles_per_block == 1 || plan.blocks >= plan.filter_tiles);
  plan.patch_slots = std::min(max_patches, 2);
  plan.filter_slots = plan.filters_resident ? slots_per_tile : 2;
  if (!fits(plan.patch_slots, plan.filter_slots)) return false;
  while (true) {
    const bool room_for_patch =
        plan.patch_slots < max_patches && fits(plan.patch_slots + 1, plan.filter_slots);
    const bool room_for_filters = !plan.filters_resident && plan.filter_slots < kMaxSlots &&
                                  fits(plan.patch_slots, plan.filter_slots + 1);
    const bool filters_lag = plan.filter_slots - 1 < (plan.patch_slots - 1) * slots_per_patch;
    if (room_for_filters && (filters_lag || !room_for_patch)) {
      ++plan.filter_slots;
    } else if (room_for_patch) {
      ++plan.patch_slots;
    } else {
      return true;
    }
  }
}

// In nanoseconds: a soft maximum of five limits, plus the costs that nothing hides. The constants are a
// least-squares fit to timings of the candidates for 5 networks' layers, at batch 1 and 32, on an H100.
double estimate(const ConvolutionTask& task, const Tactic& tactic, const FilterLayout& layout,
                const WarpgroupPlan& plan, const DeviceProperties& device) {
  const double warpgroups = tactic.tile_pixels / kWarpgroupPixels, filters = tactic.tile_filters;
  const double patches = ceil_div(plan.loads, tactic.split), steps = patches * plan.steps_per_load();
  const int busy = std::min(plan.blocks, device.multiprocessors), jobs = plan.tiles * tactic.split;
  const double rounds = ceil_div(jobs, plan.blocks);                    // Tiles of one block.
  const double tiles = std::max<double>(ceil_div(jobs, busy), rounds);  // Of the busiest multiprocessor.

  // For one tile.
  const bool exponential = fused_activation(task.activation)->is_exponential(),
             residual = bool(task.residual.data);
  const double multiply =
      0.53 * std::max(filters / 2, 16 + filters / 4) * steps * layout.depth / 16 * warpgroups;
  const double finish = (filters + task.follower_filters) * warpgroups *
                        (0.7 + 1.4 * exponential + 0.9 * residual + 0.6 * task.is_quantized());
  const double patch_cost = 194.0 * plan.patch_pixels * plan.stack,
               filter_bytes = steps * filters * layout.depth * 2;

  const double filter_loads = plan.filters_resident ? ceil_div(plan.blocks, busy) : tiles;
  const double patches_in_flight = std::min<double>(
      plan.patch_slots, plan.filters_resident
                            ? kMaxSlots
                            : 1.0 * plan.filter_slots * plan.steps_per_slot / plan.steps_per_load());
  const double traffic = task.traffic();
  const std::array limits{
      tiles * (multiply + 0.25 * finish),  // Arithmetic.
      (tiles * patches * patch_cost + filter_loads * filter_bytes) *
          (0.0013 + 0.0053 * busy / device.multiprocessors),  // L2.
      rounds * (0.13 * multiply + 108 * steps / plan.steps_per_slot + finish + 4.8 * filters +
                775),                              // One block's path.
      rounds * patches / patches_in_flight * 585,  // Latency.
      traffic / (traffic > 40e6 ? 2900 : 5800),    // Memory.
  };
  constexpr double kSharpness = 2.2;
  double sum = 0;
  for (const double limit : limits) sum += std::pow(limit, kSharpness);
  const double gather = tactic.split > 1 ? 1170 + 6.25 * warpgroups * filters : 0;
  // Blocks that start early and could share a multiprocessor sometimes do, while another stands idle.
  const double crowding = tactic.occupancy > 1 && plan.blocks <= device.multiprocessors ? 0.1 * multiply : 0;
  return std::pow(sum, 1 / kSharpness) + gather + crowding + 0.57 * finish + 0.0042 * patch_cost;
}

}  // namespace

std::optional<WarpgroupPlan> plan_warpgroups(const ConvolutionTask& task, const Tactic& tactic,
                                             const FilterLayout& layout, const DeviceProperties& device) {
  const Window& window = task.window;
  const Shape input = task.input.shape, result = task.result_shape();
  const auto y = plan_axis(window.y, input.h, result.h, tactic.sharing == Sharing::kWindow);
  const auto x = plan_axis(window.x, input.w, result.w, tactic.sharing != Sharing::kNone);
  const int warps = tactic.tile_pixels / 16,
            max_warps = 4 * max_warpgroups(tactic.tile_filters, task.follower_filters > 0) + 4;
  const bool whole_tiles = layout.is_one_bundle() ? tactic.tile_filters < 2 * layout.padded_filters
                                                  : layout.bundle_filters % tactic.tile_filters == 0;
  if (!y || !x || !whole_tiles || (warps + kLoaderWarps) * tactic.occupancy > max_warps) return std::nullopt;
  if (task.follower_filters > 0 && (tactic.tile_filters != task.filters() || tactic.split > 1))
    return std::nullopt;

  WarpgroupPlan plan{*y, *x, ceil_div(layout.padded_filters, tactic.tile_filters)};
  const std::int64_t positions = std::int64_t{input.n} * y->positions * x->positions;
  const std::int64_t tiles = ceil_div<std::int64_t>(positions, tactic.tile_pixels) * plan.filter_tiles;
  // Clusters cannot span the groups into which multiprocessors fall, so some of those stay empty.
  const int room = device.multiprocessors * tactic.occupancy,
            room_in_clusters = device.multiprocessors * 7 / 8;
  plan.loads = layout.channel_blocks * y->patches * x->patches;
  plan.patch_pixels = tactic.tile_pixels + (y->taps - 1) * window.y.dilation * x->positions +
                      (x->taps - 1) * window.x.dilation;
  if (std::max(positions, tiles) > std::numeric_limits<int>::max() / 2 ||
      plan.patch_pixels > kMaxPatchPixels ||
      (tactic.split > 1 && (tiles * tactic.split > room_in_clusters || tactic.split > plan.loads))) {
    return std::nullopt;
  }
  plan.tiles = static_cast<int>(tiles);
  plan.blocks = std::min(plan.tiles * tactic.split, room);

  const int follower_bytes = task.follower_filters * task.filters() * 2;
  const int budget = device.shared_bytes_for_each(tactic.occupancy) - kBarrierBytes - follower_bytes;
  const int step_bytes = tactic.tile_filters * layout.depth * 2;
  const int patch_bytes = round_up(plan.patch_pixels * layout.depth * 2, kSwizzleAlignment);
  // Passing a slot costs a warpgroup about 250 cycles, so small steps share one.
  plan.stack = plan.steps_per_slot = 1;
  for (const int steps : {2, 3, 4}) {
    if (!has_slot_loop(tactic.tile_filters, layout.depth, steps)) continue;
    if (x->taps == steps && steps * step_bytes <= budget / 8) plan.steps_per_slot = steps;
    if (x->taps == 1 && plan.loads % (steps * tactic.split) == 0 &&
        steps * (step_bytes + patch_bytes) <= budget / 3) {
      plan.stack = plan.steps_per_slot = steps;
    }
  }
  plan.loads /= plan.stack;
  plan.filter_slot_bytes = plan.steps_per_slot * step_bytes;
  plan.patch_slot_bytes = plan.stack * patch_bytes;
  const int tiles_per_block = ceil_div(plan.tiles * tactic.split, plan.blocks);
  if (!fill_rings(plan, ceil_div(plan.loads, tactic.split), tiles_per_block, budget)) return std::nullopt;
  // Each block then keeps to one tile of filters.
  if ((plan.filters_resident || task.sums_moments) && tiles_per_block > 1)
    plan.blocks -= plan.blocks % plan.filter_tiles;

  // When the products are done, the rings' memory takes the sums that the cluster's other blocks send, and
  // each warp's moments.
  const int inbox_bytes = ceil_div(warps, tactic.split) * (tactic.split - 1) * 16 * tactic.tile_filters * 4;
  const int moment_bytes = task.sums_moments ? warps * 2 * tactic.tile_filters * 4 : 0;
  plan.follower_offset =
      std::max({inbox_bytes, moment_bytes,
                plan.patch_slots * plan.patch_slot_bytes + plan.filter_slots * plan.filter_slot_bytes});
  plan.ring_bytes = plan.follower_offset + follower_bytes;
  return plan.follower_offset <= budget && plan.blocks > 0 ? std::optional(plan) : std::nullopt;
}

std::vector<Tactic> warpgroup_tactics(const ConvolutionTask& task, const DeviceProperties& device) {
  const FilterLayout layout = filter_layout(task, Algorithm::kWarpgroup);
  std::vector<std::pair<double, Tactic>> ranked;
  for (const int filters : {32, 64, 128, 256}) {
    for (const int pixels : {64, 128, 192, 256}) {
      for (const int split : {1, 2, 4}) {
        for (const Sharing sharing : {Sharing::kNone, Sharing::kRow, Sharing::kWindow}) {
          for (const int occupancy : {1, 2, 3}) {
            const Tactic tactic{Algorithm::kWarpgroup, pixels, filters, split, sharing, occupancy};
            const std::optional<WarpgroupPlan> plan = plan_warpgroups(task, tactic, layout, device);
            if (plan) ranked.emplace_back(estimate(task, tactic, layout, *plan, device), tactic);
          }
        }
      }
    }
  }
  return best_first(std::move(ranked));
}

}  // namespace duskdet::cuda
