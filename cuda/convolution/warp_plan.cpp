#include "convolution/warp_plan.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "convolution/algorithms.h"
#include "convolution/fused_activation.h"

namespace duskdet::cuda {
namespace {

int shape_of(const Tactic& tactic) {
  const auto found = std::ranges::find_if(kWarpShapes, [&](const WarpShape& shape) {
    return shape.pixels == tactic.tile_pixels && shape.filters == tactic.tile_filters &&
           shape.split == tactic.split && shape.warps() == tactic.warps && shape.sharing == tactic.sharing &&
           shape.offers(tactic.stages_in_registers);
  });
  return static_cast<int>(found - kWarpShapes.begin());
}

bool suits(const WarpShape& shape, const FilterLayout& layout) {
  return layout.is_one_bundle() ? shape.filters < 2 * layout.padded_filters
                                : layout.bundle_filters % shape.filters == 0;
}

// In cycles: a soft maximum of four limits. The constants are fitted to timings of every candidate for the
// layers of 6 networks, at batch 1 and 32, on an H200 that acts as an Ampere and as a Turing.
double estimate_cycles(const ConvolutionTask& task, const Tactic& tactic, const DeviceProperties& device) {
  const WarpPlan plan(task, tactic, device);
  const WarpShape& shape = kWarpShapes[plan.shape];
  const auto blocks = static_cast<double>(plan.pixel_tiles * plan.filter_tiles);
  const double tiles = std::ceil(blocks / device.multiprocessors);  // Of the busiest multiprocessor.
  const double rounds = std::ceil(tiles / tactic.occupancy),
               busy = std::min(blocks / device.multiprocessors, 1.0);

  // For one tile, on a whole multiprocessor. A block of 4 warps has one on each scheduler.
  const double results = shape.pixels * shape.filters, per_scheduler = 4.0 / shape.warps();
  const double multiply = results * shape.units * shape.taps() * kUnitChannels / device.products_per_cycle;
  const double slab = 1.32 * multiply + shape.slab_bytes() * (tactic.stages_in_registers ? 0.038 : 0.0098);
  const bool exponential = fused_activation(task.activation)->is_exponential();
  const double finish = results * (0.077 + 0.019 * exponential + 0.053 * bool(task.residual.data) +
                                   (shape.split > 1 ? 0.052 * shape.split : 0));

  // Filters that the L2 cache cannot keep are read from memory in every round.
  const auto filter_bytes = static_cast<double>(filter_layout(task, Algorithm::kWarp).bytes());
  const double traffic = task.traffic() * (task.traffic() > device.l2_bytes ? 1 : 0.5) +
                         (2 * filter_bytes > device.l2_bytes ? rounds * filter_bytes : 0);
  const std::array limits{
      tiles * (plan.slabs * slab + finish + 100 * shape.warps()),       // Instructions.
      tiles * plan.slabs * shape.slab_bytes() * (0.02 + 0.013 * busy),  // L2.
      rounds * (plan.slabs * ((shape.shares() ? 750 : 400) + 0.88 * slab * per_scheduler) +
                2.05 * finish * per_scheduler + 2550),                   // One block's path.
      traffic / device.multiprocessors / device.memory_bytes_per_cycle,  // Memory.
  };
  return std::sqrt(std::inner_product(limits.begin(), limits.end(), limits.begin(), 0.0));
}

}  // namespace

WarpPlan::WarpPlan(const ConvolutionTask& task, const Tactic& tactic, const DeviceProperties& device)
    : shape(shape_of(tactic)) {
  const WarpShape& tile = kWarpShapes[shape];
  const int room = device.shared_bytes_for_each(tactic.occupancy), slab_bytes = tile.slab_bytes();
  slabs = ceil_div(filter_layout(task, Algorithm::kWarp).steps(), tile.units * tile.taps());
  const int fitting = tile.partial_sum_bytes() <= room ? room / slab_bytes : 0;
  // The stage after the last slab is never filled.
  stages = std::min(fitting >= slabs ? slabs + 1 : fitting, tactic.stages_in_registers ? 2 : kMaxWarpStages);
  shared_bytes = std::max(std::min(stages, slabs) * slab_bytes, tile.partial_sum_bytes());
  pixel_tiles = ceil_div<std::int64_t>(task.result_shape().pixels(), tile.results());
  filter_tiles = ceil_div(task.filters(), tile.filters);
}

std::vector<Tactic> warp_tactics(const ConvolutionTask& task, const DeviceProperties& device,
                                 Features features) {
  const FilterLayout layout = filter_layout(task, Algorithm::kWarp);
  const bool staged = !features.async_copies;
  std::vector<std::pair<double, Tactic>> ranked;
  const bool may_share = can_share_rows(task.window) && layout.taps_per_step == 1;
  for (const WarpShape& shape : kWarpShapes) {
    if (!suits(shape, layout) || !shape.offers(staged) || (shape.shares() && !may_share)) continue;
    // Of the occupancies that give the same kernel the same ring, only the highest is real.
    for (int occupancy = shape.blocks, last_stages = 1; occupancy >= 1; --occupancy) {
      const Tactic tactic{Algorithm::kWarp, shape.pixels, shape.filters, shape.split,
                          shape.sharing,    occupancy,    shape.warps(), staged};
      const int stages = WarpPlan(task, tactic, device).stages;
      if (stages <= last_stages) continue;
      ranked.emplace_back(estimate_cycles(task, tactic, device), tactic);
      last_stages = stages;
    }
  }
  return best_first(std::move(ranked));
}

}  // namespace duskdet::cuda
