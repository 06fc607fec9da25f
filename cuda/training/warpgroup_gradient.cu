#include "training/warpgroup_gradient.h"

#include "device/hopper.cuh"
#include "device/pixel_map.h"

namespace duskdet::cuda {
namespace {

using Plan = WarpgroupGradientPlan;

struct Arguments {
  CUtensorMap gradient, input;
  WeightGradientGemm product;
  Plan plan;
  Raster positions;
  DevicePointer<float> sums;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

using namespace hopper;

struct Panel {
  int row, column, first_channel;

  __device__ __forceinline__ Panel(const Arguments& a, int index) {
    const int columns = a.product.window.x.size;
    row = index / columns / a.plan.channel_blocks;
    column = index % columns;
    first_channel = index / columns % a.plan.channel_blocks * a.plan.depth;
  }
};

struct BlockShare {
  int first_filter, first_panel, first_step, steps;

  __device__ __forceinline__ explicit BlockShare(const Plan& plan)
      : first_filter(blockIdx.x % plan.tiles_down * plan.down * Plan::kPanelFilters),
        first_panel(blockIdx.x / plan.tiles_down * plan.across * plan.strip_panels),
        first_step(blockIdx.y * plan.steps_per_split),
        steps(min(plan.steps_per_split, plan.steps - first_step)) {}
};

// Each lane has one copy to start in every step. What lies beyond the last filter or panel is left alone: it
// reaches only sums that are dropped.
__device__ __forceinline__ void load_steps(const Arguments& a, const BlockShare& share, Ring ring) {
  const Plan& plan = a.plan;
  const Window& window = a.product.window;
  const int lane = threadIdx.x % 32, patch = lane - plan.down;
  const bool is_gradient = patch < 0;
  const int filter = share.first_filter + lane * Plan::kPanelFilters;
  const int index = share.first_panel + max(patch, 0) * (plan.shares ? plan.strip_panels : 1);
  const bool copies = is_gradient ? filter < a.product.filters
                                  : patch < plan.across * plan.patches_per_strip() && index < plan.panels;
  const Panel panel(a, index);
  const int bytes = __reduce_add_sync(~0u, !copies       ? 0
                                           : is_gradient ? Plan::kPanelBytes
                                                         : plan.patch_pixels * plan.depth * 2);
  wait_for_predecessors();
  for (int step = 0; step < share.steps; ++step, ring.advance()) {
    const Position at = a.positions.locate((share.first_step + step) * Plan::kStepPixels);
    ring.wait_until_empty();
    if (lane == 0) ring.full().arrive_expecting(bytes);
    __syncwarp();
    if (copies && is_gradient) {
      copy_pixels(ring.slot() + lane * Plan::kPanelBytes, a.gradient, filter, at, 0, 0, ring.full());
    } else if (copies) {
      copy_pixels(ring.slot() + plan.down * Plan::kPanelBytes + patch * plan.patch_bytes, a.input,
                  panel.first_channel, {at.image, window.y.source(at.y, 0), window.x.source(at.x, 0)},
                  panel.column * window.x.dilation, panel.row * window.y.dilation, ring.full());
    }
  }
}

template <class T, int kDepth, int kPanels>
__device__ __forceinline__ void multiply_steps(const Arguments& a, const BlockShare& share, int warp,
                                               Ring ring) {
  constexpr int kColumns = kDepth * kPanels, kGradientRowBytes = 2 * Plan::kPanelFilters,
                kRowBytes = 2 * kDepth;
  const Plan& plan = a.plan;
  const int band = warp / 4 % plan.down, strip = warp / 4 / plan.down;
  const int gradient_units = band * Plan::kPanelBytes / 16;
  const int input_units =
      (plan.down * Plan::kPanelBytes + strip * plan.patches_per_strip() * plan.patch_bytes) / 16;
  const int panel_units = (plan.shares ? kRowBytes : plan.patch_bytes) / 16;
  float sums[kColumns / 2] = {};
  const auto sum = [&](int i) -> float& { return sums[i]; };
  Barrier used{};  // A stage is freed one step late, when the products that read it have ended.
  int steps_left = share.steps;
#pragma unroll 1
  do {
    ring.wait_until_full();
    begin_products();
#pragma unroll
    for (int row = 0; row < Plan::kStepPixels; row += 16) {
      hopper::multiply_add<T, kColumns, true>(
          sum,
          describe_panels<kGradientRowBytes>(ring.slot() + gradient_units, 0) + row * kGradientRowBytes / 16,
          describe_panels<kRowBytes>(ring.slot() + input_units, panel_units) + row * kRowBytes / 16);
    }
    end_products();
    wait_for_products<1>();
    used.arrive_if(threadIdx.x % 32 == 0 && used.address);
    used = ring.empty();
    ring.advance();
  } while (--steps_left > 0);
  wait_for_products<0>();
#pragma unroll
  for (float& one : sums) pin(one);

  wait_for_predecessors();  // One of them may have been reading the sums' memory.
  const WeightGradientGemm& product = a.product;
  const int upper = share.first_filter + band * Plan::kPanelFilters + warp % 4 * 16 + threadIdx.x % 32 / 4;
#pragma unroll
  for (int p = 0; p < kPanels; ++p) {
    const int index = share.first_panel + strip * kPanels + p;
    if (index >= plan.panels) break;
    const Panel panel(a, index);
    float* const tap = a.sums.get() + blockIdx.y * product.sums() +
                       (panel.row * product.window.x.size + panel.column) * product.channels;
#pragma unroll
    for (int pair = 0; pair < kDepth / 4; ++pair) {
      const int filter = upper + pair % 2 * 8,
                channel = panel.first_channel + pair / 2 * 8 + threadIdx.x % 4 * 2;
      const int i = p * kDepth / 2 + 2 * pair;
      if (filter < product.filters && channel < product.channels)
        *reinterpret_cast<float2*>(tap + std::int64_t{filter} * product.columns() + channel) = {sums[i],
                                                                                                sums[i + 1]};
    }
  }
}

#endif

template <class T, int kDepth, int kPanels>
__global__ __launch_bounds__(128 * Plan::max_warpgroups(kDepth * kPanels) + 32, 1) void warpgroup_gradient(
    [[maybe_unused]] const __grid_constant__ Arguments a) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) std::byte memory[];
  const Plan& plan = a.plan;
  const std::uint32_t base = shared_address(memory), barriers = base + plan.stages * plan.stage_bytes;
  const Ring ring(base, plan.stage_bytes, plan.stages, barriers);
  // Through the shuffle, the compiler learns that a warp's lanes agree.
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), computing_warps = 4 * plan.down * plan.across;
  if (threadIdx.x < 2 * plan.stages)
    Barrier{barriers + 8 * threadIdx.x}.initialize(threadIdx.x % 2 ? computing_warps : 1);
  __syncthreads();
  release_successors();
  if (warp < computing_warps) {
    multiply_steps<T, kDepth, kPanels>(a, BlockShare(plan), warp, ring.in_units());
  } else {
    load_steps(a, BlockShare(plan), ring);
  }
#endif
}

}  // namespace

Launch multiply_by_warpgroups(const WeightGradientGemm& product, const WarpgroupGradientPlan& plan,
                              DevicePointer<float> sums, const DeviceProperties& device) {
  const Arguments arguments{
      map_pixels(product.gradient, Window{}, plan.positions, Plan::kPanelFilters, Plan::kStepPixels, device),
      map_pixels(product.input, product.window, plan.positions, plan.depth, plan.patch_pixels, device),
      product,
      plan,
      Raster(plan.positions),
      sums};
  const Grid grid{.blocks = dim3(plan.tiles_down * plan.tiles_across, plan.splits),
                  .threads = 128u * plan.down * plan.across + 32,
                  .shared_bytes = plan.stages * plan.stage_bytes + Plan::kBarrierBytes + Plan::kSpareBytes,
                  .starts_early = true};
  return with_16_bit_type(product.input.type, [&]<class T>(T) {
    const auto kernel = plan.depth == 32         ? warpgroup_gradient<T, 32, 3>
                        : plan.strip_panels == 3 ? warpgroup_gradient<T, 64, 3>
                        : plan.strip_panels == 2 ? warpgroup_gradient<T, 64, 2>
                                                 : warpgroup_gradient<T, 64, 1>;
    return Launch(kernel, grid, arguments);
  });
}

}  // namespace duskdet::cuda
