#include <algorithm>
#include <limits>

#include "convolution/shared_taps.h"
#include "device/pixel_map.h"
#include "training/warpgroup_gradient.h"

namespace duskdet::cuda {
namespace {

using Plan = WarpgroupGradientPlan;

constexpr int kMinChannels = 24;

Plan plan_panels(const WeightGradientGemm& product) {
  const Shape result = product.gradient.shape;
  Plan plan{};
  plan.shares = can_share_rows(product.window);
  plan.positions = {result.w + plan.shares, result.h};
  plan.depth = product.channels <= 32 && product.window.taps() > 1 ? 32 : 64;
  plan.channel_blocks = ceil_div(product.channels, plan.depth);
  plan.panels = plan.channel_blocks * product.window.taps();
  plan.strip_panels = product.window.taps() > 1 || plan.panels % 3 == 0 ? 3 : std::min(plan.panels, 2);
  plan.steps = static_cast<int>(
      ceil_div<std::int64_t>(std::int64_t{result.n} * result.h * plan.positions.width, Plan::kStepPixels));
  plan.patch_pixels = Plan::kStepPixels + (plan.shares ? kSharedTaps - 1 : 0);
  plan.patch_bytes = round_up(plan.patch_pixels * plan.depth * 2, kSwizzleAlignment);
  return plan;
}

// Larger tiles fetch less, but leave more splits to be added up.
double estimate_cycles(const Plan& plan, const DeviceProperties& device) {
  constexpr double kBytesPerCycle = 32, kStartUp = 4000, kSumBytesPerCycle = 1200;
  const int columns = plan.strip_panels * plan.depth, warpgroups = plan.down * plan.across;
  const int blocks = plan.tiles_down * plan.tiles_across * plan.splits;
  const double step = std::max({2.0 * std::max(columns, 32 + columns / 2) * warpgroups, 2.0 * columns + 150,
                                plan.stage_bytes / kBytesPerCycle});
  return ceil_div(blocks, device.multiprocessors) * (plan.steps_per_split * step + kStartUp) +
         4.0 * blocks * warpgroups * Plan::kPanelFilters * columns / kSumBytesPerCycle;
}

}  // namespace

std::optional<WarpgroupGradientPlan> plan_warpgroup_gradient(const WeightGradientGemm& product,
                                                             const DeviceProperties& device) {
  if (!is_16_bit_float(product.input.type) || product.groups > 1 || product.channels < kMinChannels ||
      !can_map(product.window.x) || !can_map(product.window.y) ||
      product.gradient.shape.pixels() > std::numeric_limits<int>::max() / 4) {
    return std::nullopt;
  }
  Plan plan = plan_panels(product), best{};
  const int strips = ceil_div(plan.panels, plan.strip_panels),
            bands = ceil_div(product.filters, Plan::kPanelFilters);
  const int max_warpgroups = Plan::max_warpgroups(plan.strip_panels * plan.depth);
  const int budget = device.shared_bytes_for_each(1) - Plan::kBarrierBytes - Plan::kSpareBytes;
  double least = std::numeric_limits<double>::max();
  for (plan.down = 1; plan.down <= std::min(bands, max_warpgroups); ++plan.down) {
    for (plan.across = 1; plan.across <= std::min(strips, max_warpgroups / plan.down); ++plan.across) {
      plan.tiles_down = ceil_div(bands, plan.down);
      plan.tiles_across = ceil_div(strips, plan.across);
      plan.stage_bytes =
          plan.down * Plan::kPanelBytes + plan.across * plan.patches_per_strip() * plan.patch_bytes;
      plan.stages = std::min(budget / plan.stage_bytes, Plan::kMaxStages);
      for (int splits = 1; plan.stages >= 4 && splits <= std::min(plan.steps, device.multiprocessors);
           ++splits) {
        plan.steps_per_split = ceil_div(plan.steps, splits);
        plan.splits = ceil_div(plan.steps, plan.steps_per_split);
        if (const double cycles = estimate_cycles(plan, device); cycles < least) least = cycles, best = plan;
      }
    }
  }
  return best.stages > 0 ? std::optional(best) : std::nullopt;
}

}  // namespace duskdet::cuda
