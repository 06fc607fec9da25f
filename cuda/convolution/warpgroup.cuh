// Implicit GEMM on Hopper. Blocks are persistent, and their warps have roles: one copies patches of the input
// into a ring in shared memory, one copies filters into another, and warpgroups multiply 64 pixels each by
// the tile's filters. The filters' warp does not wait for the previous kernel. warpgroup_plan.h explains
// tiles and patches.
#pragma once

#include <bit>

#include "convolution/algorithms.h"
#include "convolution/epilogue.cuh"
#include "convolution/warpgroup_plan.h"
#include "device/hopper.cuh"
#include "device/pixel_map.h"

namespace duskdet::cuda::warpgroups {

struct Arguments {
  CUtensorMap input;
  Window window;
  WarpgroupPlan plan;
  PackedFilters filters;
  Raster positions;
  int plain_pixels;  // How many there are, if each position is the output pixel of its number. Else 0.
  Divisor filter_tiles, bundle_filters, patch_columns, patch_rows;
  int first_position, position_step;  // Of the first tile of pixels, and from one to the next.
  int tile_pixels, split_log2;
  int column_units, row_units;        // From one tap's pixels to the next one's, in units of 16 bytes.
  int slots_per_row, slots_per_load;  // Of filters.
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

using namespace hopper;

// What a block has to do: every `tile_step`-th tile, and of each the loads of its rank in the cluster.
struct Share {
  int first_tile, tile_step, rank, first_load, end_load;

  __device__ __forceinline__ explicit Share(const Arguments& a)
      : first_tile(blockIdx.x >> a.split_log2),
        tile_step(gridDim.x >> a.split_log2),
        rank(blockIdx.x - (first_tile << a.split_log2)),
        first_load(a.plan.loads * rank >> a.split_log2),
        end_load(a.plan.loads * (rank + 1) >> a.split_log2) {}
};

template <int kFilters>
__device__ __forceinline__ void load_patches(const Arguments& a, const Share& share, Ring ring) {
  const FilterLayout& layout = a.filters.layout;
  const int patch_bytes = a.plan.patch_pixels * layout.depth * 2;
  prefetch_map(a.input);
  wait_for_predecessors();
  for (int tile = share.first_tile; tile < a.plan.tiles; tile += share.tile_step) {
    const auto [pixel_tile, filter_tile] = a.filter_tiles.divide(tile);
    const Position at = a.positions.locate(a.first_position + pixel_tile * a.position_step);
    const Position corner{at.image, a.window.y.source(at.y, 0), a.window.x.source(at.x, 0)};
    const int first_channel =
        a.bundle_filters.divide(filter_tile * kFilters).quotient * layout.bundle_channels;
    for (int load = share.first_load; load < share.end_load; ++load, ring.advance()) {
      ring.wait_until_empty();
      ring.full().arrive_expecting(a.plan.stack * patch_bytes);
#pragma unroll 1
      for (int i = 0; i < a.plan.stack; ++i) {
        const auto [row, v] = a.patch_columns.divide(load * a.plan.stack + i);
        const auto [block, u] = a.patch_rows.divide(row);
        copy_pixels(ring.slot() + i * patch_bytes, a.input, first_channel + block * layout.depth, corner,
                    v * a.window.x.dilation, u * a.window.y.dilation, ring.full());
      }
    }
  }
}

template <int kFilters>
__device__ __forceinline__ void load_filters(const Arguments& a, const Share& share, Ring ring) {
  const FilterLayout& layout = a.filters.layout;
  const int row_bytes = 2 * layout.depth, taps = a.plan.steps_per_load();
  for (int tile = share.first_tile; tile < a.plan.tiles; tile += share.tile_step) {
    const int first_filter = a.filter_tiles.divide(tile).remainder * kFilters;
    const int bytes = min(kFilters, layout.padded_filters - first_filter) * row_bytes;
    auto source = a.filters.weights<std::byte>() +
                  (std::int64_t{share.first_load} * taps * layout.padded_filters + first_filter) * row_bytes;
    for (int step = share.first_load * taps; step < share.end_load * taps; step += a.plan.steps_per_slot) {
      ring.wait_until_empty();
      ring.full().arrive_expecting(bytes * a.plan.steps_per_slot);
      for (int tap = 0; tap < a.plan.steps_per_slot; ++tap) {
        copy_bulk(ring.slot() + tap * kFilters * row_bytes, source, bytes, ring.full());
        source = source + layout.padded_filters * row_bytes;
      }
      ring.advance();
    }
    if (a.plan.filters_resident) break;
  }
}

// Adds the block's share of one tile's products to `bands`. A slot's products are straight-line code, or the
// assembler would wait for each; and what lies between two slots is short, since a lone warpgroup cannot hide
// it.
template <class T, int kDepth, int kSteps, int kBands>
__device__ __forceinline__ void multiply_tile(const Arguments& a, const Share& share, int warpgroup,
                                              Ring& patches, Ring& filters,
                                              BandOf<SumOf<T>> (&bands)[kBands]) {
  constexpr int kRowBytes = 2 * kDepth, kRowUnits = kRowBytes / 16, kFilters = kBands * kFilterBand;
  if constexpr (has_slot_loop(kFilters, kDepth, kSteps)) {
    const auto sum = [&](int i) -> auto& { return bands[i / 16].sums[i % 16]; };
    // Slots are freed one batch late, when the products that read them have ended.
    const bool frees = threadIdx.x % 32 == 0;
    Barrier used_patch{}, used_filters{};
    const auto free_used_slots = [&] {
      used_filters.arrive_if(frees && used_filters.address);
      used_patch.arrive_if(frees && used_patch.address);
      used_patch = {};
    };
    int loads_left = share.end_load - share.first_load;
#pragma unroll 1
    do {
      std::uint32_t row = patches.slot() + warpgroup * kWarpgroupPixels * kRowUnits;
      int slots_left = a.slots_per_load, column = 0;
      patches.wait_until_full();
#pragma unroll 1
      do {
        const std::uint32_t pixels = row + column * kSteps * a.column_units, weights = filters.slot();
        filters.wait_until_full();
        begin_products();
#pragma unroll
        for (int step = 0; step < kSteps; ++step) {
#pragma unroll
          for (int k = 0; k < kRowUnits; k += 2) {
            hopper::multiply_add<T, kFilters>(
                sum, describe_rows<kRowBytes>(pixels + step * a.column_units) + k,
                describe_rows<kRowBytes>(weights) + (step * kFilters * kRowUnits + k));
          }
        }
        end_products();
        wait_for_products<1>();
        free_used_slots();
        used_filters = filters.empty();
        filters.advance();
        if (++column == a.slots_per_row) column = 0, row += a.row_units;
      } while (--slots_left > 0);
      used_patch = patches.empty();
      patches.advance();
    } while (--loads_left > 0);
    wait_for_products<0>();
#pragma unroll
    for (int i = 0; i < 16 * kBands; ++i) pin(sum(i));
    free_used_slots();
    if (a.plan.filters_resident) filters.rewind();
  }
}

// Each warp's sums are gathered in one block of the cluster, in the order of the ranks. Returns whether that
// is this block.
template <class Sum, int kBands>
__device__ __forceinline__ bool gather_sums(const Arguments& a, int rank, int warp, std::byte* memory,
                                            BandOf<Sum> (&bands)[kBands]) {
  constexpr int kQuads = kBands * 128;  // Of one warp's sums.
  const int others = (1 << a.split_log2) - 1, owner = warp & others;
  Quad<Sum>* const inbox =
      reinterpret_cast<Quad<Sum>*>(memory) + (warp >> a.split_log2) * others * kQuads + threadIdx.x % 32;
  const Barrier arrived{shared_address(memory) + a.plan.spare_barrier()};
  if (threadIdx.x == 0) arrived.arrive_expecting((a.tile_pixels / 16 >> a.split_log2) * others * kQuads * 16);
  __syncwarp();
  sync_cluster();  // No block reads its rings any more.
  if (rank != owner) {
    const std::uint32_t target = in_block(owner, shared_address(inbox + (rank - (rank > owner)) * kQuads));
#pragma unroll
    for (int i = 0; i < 4 * kBands; ++i)
      send(target + i * 512, bands[i / 4].sums + i % 4 * 4, {in_block(owner, arrived.address)});
    return false;
  }
  arrived.wait(0);
#pragma unroll 1
  for (int sender = 0; sender < others; ++sender) {
#pragma unroll
    for (int i = 0; i < 4 * kBands; ++i)
      Quad(inbox[sender * kQuads + i * 32]).add_to(bands[i / 4].sums + i % 4 * 4);
  }
  return true;
}

template <class Writer, int kBands>
__device__ __forceinline__ void compute_tiles(const Arguments& a, const typename Writer::Settings& epilogue,
                                              const Share& share, int warp, std::byte* memory, Ring patches,
                                              Ring filters) {
  using T = typename Writer::Value;
  Writer writer(epilogue);
  for (int tile = share.first_tile; tile < a.plan.tiles; tile += share.tile_step) {
    const auto [pixel_tile, filter_tile] = a.filter_tiles.divide(tile);
    const int first_filter = filter_tile * kBands * kFilterBand;
    const int position = a.first_position + pixel_tile * a.position_step + warp * 16 + threadIdx.x % 32 / 4;
    int2 pixels{position < a.plain_pixels ? position : -1, position + 8 < a.plain_pixels ? position + 8 : -1};
    Position places[2] = {};
    if (a.plain_pixels == 0) {
      places[0] = a.positions.locate(position), places[1] = a.positions.locate(position + 8);
      pixels = {epilogue.pixel_at(places[0]), epilogue.pixel_at(places[1])};
    }
    BandOf<SumOf<T>> bands[kBands];
    writer.start(bands, a.filters, places, first_filter, share.rank == 0);
    // The L2 cache is coherent, so this is harmless even while the residual is still being written.
    writer.template prefetch_residual<kBands>(pixels, first_filter);

    switch (a.filters.layout.depth + a.plan.steps_per_slot) {
      case 16 + 1: multiply_tile<T, 16, 1>(a, share, warp / 4, patches, filters, bands); break;
      case 16 + 3: multiply_tile<T, 16, 3>(a, share, warp / 4, patches, filters, bands); break;
      case 32 + 1: multiply_tile<T, 32, 1>(a, share, warp / 4, patches, filters, bands); break;
      case 32 + 3: multiply_tile<T, 32, 3>(a, share, warp / 4, patches, filters, bands); break;
      case 64 + 2: multiply_tile<T, 64, 2>(a, share, warp / 4, patches, filters, bands); break;
      case 64 + 3: multiply_tile<T, 64, 3>(a, share, warp / 4, patches, filters, bands); break;
      case 64 + 4: multiply_tile<T, 64, 4>(a, share, warp / 4, patches, filters, bands); break;
      default: multiply_tile<T, 64, 1>(a, share, warp / 4, patches, filters, bands);
    }
    // The patches have come, so this returns at once. It makes the residual visible to this thread.
    if (tile == share.first_tile) wait_for_predecessors();
    if (a.split_log2 > 0 && !gather_sums(a, share.rank, warp, memory, bands)) return;
    writer.finish(bands, pixels, first_filter);
  }
}

#endif

template <class Writer, int kFilters>
__global__ __launch_bounds__(
    128 * max_warpgroups(kFilters, Writer::Settings::kIsFollowed) + 32 * kLoaderWarps,
    1) void warpgroup_convolution([[maybe_unused]] const __grid_constant__ Arguments a,
                                  [[maybe_unused]] const __grid_constant__
                                  typename Writer::Settings epilogue) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) std::byte memory[];
  const WarpgroupPlan& plan = a.plan;
  const std::uint32_t base = shared_address(memory), barriers = base + plan.ring_bytes;
  const Ring patches(base, plan.patch_slot_bytes, plan.patch_slots, barriers);
  const Ring filters(base + plan.patch_slots * plan.patch_slot_bytes, plan.filter_slot_bytes,
                     plan.filter_slots, barriers + 8 * kRingBarriers);
  // Through the shuffle, the compiler learns that a warp's lanes agree.
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), computing_warps = a.tile_pixels / 16;
  if (threadIdx.x < kBarrierBytes / 8) {
    Barrier{barriers + 8 * threadIdx.x}.initialize(threadIdx.x % 2 ? computing_warps : 1);
  }
  __syncthreads();
  release_successors();

  const Share share(a);
  if (warp < computing_warps) {
    compute_tiles<Writer, kFilters / kFilterBand>(a, epilogue, share, warp, memory, patches.in_units(),
                                                  filters.in_units());
    return;
  }
  if (elect_one()) {
    if (warp == computing_warps) {
      load_patches<kFilters>(a, share, patches);
    } else {
      load_filters<kFilters>(a, share, filters);
    }
  }
  __syncwarp();
  if (a.split_log2 > 0) sync_cluster();
#endif
}

template <template <class, int> class Writer, class T, int kFilters = kFilterBand>
auto kernel_of(int tile_filters) {
  if constexpr (kFilters < max_tile_filters(Writer<T, 1>::Settings::kIsFollowed)) {
    if (tile_filters > kFilters) return kernel_of<Writer, T, 2 * kFilters>(tile_filters);
  }
  return warpgroup_convolution<Writer<T, kFilters / kFilterBand>, kFilters>;
}

// `Writer<T, kBands>` starts and finishes the sums. See EpilogueWriter.
template <template <class, int> class Writer, class T>
Launch launch(const ConvolutionTask& task, const Tactic& tactic, const WarpgroupPlan& plan,
              const PackedFilters& filters, const typename Writer<T, 1>::Settings& epilogue,
              const DeviceProperties& device) {
  const bool is_plain = plan.x.positions == task.output.shape.w && plan.y.positions == task.output.shape.h &&
                        !task.upsamples && !epilogue.needs_positions();
  const int row_units = filters.layout.depth * 2 / 16;
  const Arguments arguments{
      map_pixels(task.fetched_input(), task.window, {plan.x.positions, plan.y.positions},
                 filters.layout.depth, plan.patch_pixels, device),
      task.window,
      plan,
      filters,
      Raster({plan.x.positions, plan.y.positions}),
      is_plain ? static_cast<int>(task.output.shape.pixels()) : 0,
      Divisor(plan.filter_tiles),
      Divisor(filters.layout.bundle_filters),
      Divisor(plan.x.patches),
      Divisor(plan.y.patches),
      task.runs_backwards ? (plan.tiles / plan.filter_tiles - 1) * tactic.tile_pixels : 0,
      task.runs_backwards ? -tactic.tile_pixels : tactic.tile_pixels,
      tactic.tile_pixels,
      std::countr_zero(static_cast<unsigned>(tactic.split)),
      (plan.stack > 1 ? tactic.tile_pixels : task.window.x.dilation) * row_units,
      task.window.y.dilation * plan.x.positions * row_units,
      plan.x.taps * plan.stack / plan.steps_per_slot,
      plan.steps_per_load() / plan.steps_per_slot};
  const Grid grid{static_cast<unsigned>(plan.blocks),
                  static_cast<unsigned>(2 * tactic.tile_pixels + 32 * kLoaderWarps),
                  plan.ring_bytes + kBarrierBytes, tactic.split, true};
  return Launch(kernel_of<Writer, T>(tactic.tile_filters), grid, arguments, epilogue);
}

}  // namespace duskdet::cuda::warpgroups
