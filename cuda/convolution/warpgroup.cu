// Implicit GEMM on Hopper. Blocks are persistent, and their warps have roles: one copies patches of the input
// into a ring in shared memory, one copies filters into another, and warpgroups multiply 64 pixels each by
// the tile's filters. The filters' warp does not wait for the previous kernel. warpgroup_plan.h explains
// tiles and patches.
#include <array>
#include <bit>

#include "convolution/algorithms.h"
#include "convolution/epilogue.cuh"
#include "convolution/warpgroup_plan.h"
#include "core/errors.h"
#include "device/hopper.cuh"

namespace duskdet::cuda {
namespace {

struct Arguments {
  CUtensorMap input;
  Window window;
  WarpgroupPlan plan;
  PackedFilters filters;
  Epilogue epilogue;
  Raster positions;
  Divisor filter_tiles, bundle_filters, patch_columns, patch_rows;
  int tile_pixels, split_log2;
  int column_units, row_units;        // From one tap's pixels to the next one's, in units of 16 bytes.
  int slots_per_row, slots_per_load;  // Of filters.
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

using namespace hopper;

// One party's place in a ring of slots. Loaders count its memory in bytes, and warpgroups in wgmma's units.
class Ring {
 public:
  __device__ __forceinline__ Ring(std::uint32_t memory, int slot_size, int slots, std::uint32_t barriers)
      : memory_(memory), barriers_(barriers), slot_size_(slot_size), slots_(slots) {}

  __device__ __forceinline__ Ring in_units() const {
    return {in_matrix_units(memory_), slot_size_ / 16, slots_, barriers_};
  }

  __device__ __forceinline__ std::uint32_t slot() const { return memory_ + index_ * slot_size_; }
  __device__ __forceinline__ Barrier full() const { return {barriers_ + 16 * index_}; }
  __device__ __forceinline__ Barrier empty() const { return {barriers_ + 16 * index_ + 8}; }
  __device__ __forceinline__ void wait_until_full() const { full().wait(lap_); }
  __device__ __forceinline__ void wait_until_empty() const { empty().wait(lap_ ^ 1); }

  __device__ __forceinline__ void advance() {
    if (++index_ < slots_) return;
    index_ = 0;
    lap_ ^= 1;
  }
  __device__ __forceinline__ void rewind() { index_ = lap_ = 0; }

 private:
  std::uint32_t memory_, barriers_;
  int slot_size_, slots_, index_ = 0, lap_ = 0;
};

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
    const Position at = a.positions.locate(pixel_tile * a.tile_pixels);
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
                                              Ring& patches, Ring& filters, Band (&bands)[kBands]) {
  constexpr int kRowBytes = 2 * kDepth, kRowUnits = kRowBytes / 16, kFilters = kBands * kFilterBand;
  if constexpr (has_slot_loop(kFilters, kDepth, kSteps)) {
    const auto sum = [&](int i) -> float& { return bands[i / 16].sums[i % 16]; };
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

__device__ __forceinline__ Barrier inbox_barrier(const Arguments& a, const std::byte* memory) {
  return {shared_address(memory) + a.plan.ring_bytes + 8 * 2 * kRingBarriers};
}

// Each warp's sums are gathered in one block of the cluster, in the order of the ranks. Returns whether that
// is this block.
template <int kBands>
__device__ __forceinline__ bool gather_sums(const Arguments& a, int rank, int warp, std::byte* memory,
                                            Band (&bands)[kBands]) {
  constexpr int kQuads = kBands * 128;  // Of one warp's sums.
  const int others = (1 << a.split_log2) - 1, owner = warp & others;
  float4* const inbox =
      reinterpret_cast<float4*>(memory) + (warp >> a.split_log2) * others * kQuads + threadIdx.x % 32;
  const Barrier arrived = inbox_barrier(a, memory);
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
    for (int i = 0; i < 4 * kBands; ++i) {
      const float4 part = inbox[sender * kQuads + i * 32];
      float* sums = bands[i / 4].sums + i % 4 * 4;
      sums[0] += part.x, sums[1] += part.y, sums[2] += part.z, sums[3] += part.w;
    }
  }
  return true;
}

template <class T, int kBands>
__device__ __forceinline__ void compute_tiles(const Arguments& a, const Share& share, int warp,
                                              std::byte* memory, Ring patches, Ring filters) {
  EpilogueWriter<T> writer(a.epilogue);
  for (int tile = share.first_tile; tile < a.plan.tiles; tile += share.tile_step) {
    const auto [pixel_tile, filter_tile] = a.filter_tiles.divide(tile);
    const int first_filter = filter_tile * kBands * kFilterBand;
    const int position = pixel_tile * a.tile_pixels + warp * 16 + threadIdx.x % 32 / 4;
    const int2 pixels{a.epilogue.pixel_at(a.positions.locate(position)),
                      a.epilogue.pixel_at(a.positions.locate(position + 8))};
    Band bands[kBands];
#pragma unroll
    for (int b = 0; b < kBands; ++b)
      bands[b].fill(a.filters, first_filter + b * kFilterBand, share.rank == 0);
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

template <class T, int kFilters>
__global__ __launch_bounds__(
    128 * max_warpgroups(kFilters) + 32 * kLoaderWarps,
    1) void warpgroup_convolution([[maybe_unused]] const __grid_constant__ Arguments a) {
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
    compute_tiles<T, kFilters / kFilterBand>(a, share, warp, memory, patches.in_units(), filters.in_units());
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

CUtensorMap map_input(const ConvolutionTask& task, const WarpgroupPlan& plan, int depth,
                      const DeviceProperties& device) {
  static const auto encode =
      reinterpret_cast<decltype(&cuTensorMapEncodeIm2col)>(driver_function("cuTensorMapEncodeIm2col"));
  const Shape shape = task.input.shape;
  const Axis &x = task.window.x, &y = task.window.y;
  const auto wide = [](int value) { return static_cast<cuuint64_t>(value); };
  const cuuint64_t pixel_bytes = 2 * wide(task.input.stride);
  const std::array extents{wide(shape.c), wide(shape.w), wide(shape.h), wide(shape.n)};
  const std::array strides{pixel_bytes, pixel_bytes * shape.w, pixel_bytes * shape.w * shape.h};
  const std::array steps{1u, static_cast<cuuint32_t>(x.stride), static_cast<cuuint32_t>(y.stride), 1u};
  // The bounding box runs from the first position to the last, which is given relative to the map's last
  // pixel.
  const std::array lower{x.source(0, 0), y.source(0, 0)};
  const std::array upper{x.source(plan.x.positions - 1, 0) - (shape.w - 1),
                         y.source(plan.y.positions - 1, 0) - (shape.h - 1)};
  const auto swizzle_mode = depth == 64   ? CU_TENSOR_MAP_SWIZZLE_128B
                            : depth == 32 ? CU_TENSOR_MAP_SWIZZLE_64B
                                          : CU_TENSOR_MAP_SWIZZLE_32B;
  CUtensorMap map;
  const CUresult status = encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, opaque(task.input.data),
                                 extents.data(), strides.data(), lower.data(), upper.data(), depth,
                                 plan.patch_pixels, steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_mode,
                                 CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS)
    throw DeviceError(text("cannot describe a ", shape, " tensor to the GPU: driver error ", status, "."));
  // Drivers up to CUDA 13.1 set a bit that is wrong for an im2col map of less than 128 KB.
  const cuuint64_t span = pixel_bytes * (shape.pixels() - 1) + 2 * wide(shape.c);
  if (device.driver <= 13010 && span < (128 << 10)) map.opaque[1] &= ~(cuuint64_t{1} << 21);
  return map;
}

}  // namespace

Launch convolve_by_warpgroups(const ConvolutionTask& task, const Tactic& tactic, const PackedFilters& filters,
                              const DeviceProperties& device) {
  const WarpgroupPlan plan = plan_warpgroups(task, tactic, filters.layout, device).value();
  const int row_units = filters.layout.depth * 2 / 16;
  const Arguments arguments{map_input(task, plan, filters.layout.depth, device),
                            task.window,
                            plan,
                            filters,
                            Epilogue(task),
                            Raster({plan.x.positions, plan.y.positions}),
                            Divisor(plan.filter_tiles),
                            Divisor(filters.layout.bundle_filters),
                            Divisor(plan.x.patches),
                            Divisor(plan.y.patches),
                            tactic.tile_pixels,
                            std::countr_zero(static_cast<unsigned>(tactic.split)),
                            (plan.stack > 1 ? tactic.tile_pixels : task.window.x.dilation) * row_units,
                            task.window.y.dilation * plan.x.positions * row_units,
                            plan.x.taps * plan.stack / plan.steps_per_slot,
                            plan.steps_per_load() / plan.steps_per_slot};
  const Grid grid{static_cast<unsigned>(plan.blocks),
                  static_cast<unsigned>(2 * tactic.tile_pixels + 32 * kLoaderWarps),
                  plan.ring_bytes + kBarrierBytes, tactic.split, true};
  return with_16_bit_type(task.type(), [&]<class T>(T) {
    constexpr std::array kKernels{warpgroup_convolution<T, 32>, warpgroup_convolution<T, 64>,
                                  warpgroup_convolution<T, 128>, warpgroup_convolution<T, 256>};
    return Launch(kKernels[std::countr_zero(static_cast<unsigned>(tactic.tile_filters / kFilterBand))], grid,
                  arguments);
  });
}

}  // namespace duskdet::cuda
