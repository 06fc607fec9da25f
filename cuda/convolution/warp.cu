// Implicit GEMM with mma.sync. A block gathers slabs of 32 channels into a ring in shared memory, and each
// warp multiplies 32 pixels by one or two bands of filters.
#include <algorithm>

#include "convolution/algorithms.h"
#include "convolution/epilogue.cuh"
#include "device/mma.cuh"

namespace duskdet::cuda {
namespace {

constexpr int kSlabRuns = 4, kSlabBytes = 16 * kSlabRuns;

struct Arguments {
  Tensor input;
  Window window;
  PackedFilters filters;
  Epilogue epilogue;
  Raster raster;
  Divisor filter_tiles, runs_per_step, taps, columns;
};

template <int kPixelCount, int kFilterCount, int kBandCount>
struct Tile {
  static constexpr int kPixels = kPixelCount, kFilters = kFilterCount;
  static constexpr int kBands = kBandCount;  // Per warp.
  static constexpr int kWarpsDown = kPixels / 32;
  static constexpr int kThreads = 32 * kWarpsDown * kFilters / (kBands * kFilterBand);
  static constexpr int kRowsPerPass = kThreads / kSlabRuns;
  static constexpr int kSlabSize = (kPixels + kFilters) * kSlabBytes;  // The pixels' rows, then the filters'.
};

// One thread's part in fetching a tile's slabs: the same run of every kRowsPerPass-th row.
template <class T, class Tile>
class SlabLoader {
 public:
  __device__ __forceinline__ SlabLoader(const Arguments& arguments, int first_pixel, int first_filter)
      : a_(arguments),
        first_filter_(first_filter),
        first_channel_(a_.filters.layout.first_channel(first_filter)) {
#pragma unroll
    for (int i = 0; i < kPixelPasses; ++i) {
      const Position at = a_.raster.locate(first_pixel + row(i));
      corners_[i] = {at.image, a_.window.y.source(at.y, 0), a_.window.x.source(at.x, 0)};
    }
  }

  __device__ __forceinline__ void start(int slab, std::byte* memory) {
    const FilterLayout& layout = a_.filters.layout;
    const Shape& shape = a_.input.shape;
    const int column = threadIdx.x % kSlabRuns;
    const auto [step, run] = a_.runs_per_step.divide(slab * kSlabRuns + column);
    const auto [block, tap] = a_.taps.divide(step);
    const auto [u, v] = a_.columns.divide(tap);
    const bool live = block < layout.channel_blocks;
    const int channel = first_channel_ + block * layout.depth + run * kChannelRun;
    const int channels = live ? max(0, min(shape.c - channel, kChannelRun)) : 0;
    const auto target = [&](int row) { return memory + swizzle(row * kSlabBytes + column * 16, kSlabBytes); };
#pragma unroll
    for (int i = 0; i < kPixelPasses; ++i) {
      const int y = corners_[i].y + u * a_.window.y.dilation, x = corners_[i].x + v * a_.window.x.dilation;
      const bool inside =
          channels > 0 && corners_[i].image < shape.n && y >= 0 && y < shape.h && x >= 0 && x < shape.w;
      const T* source = inside ? a_.input.pixel<T>(corners_[i].image, y, x) + channel : a_.input.pixel<T>(0);
      copies_[i].start(target(row(i)), source, inside ? channels : 0);
    }
    const int row_bytes = 2 * layout.depth;
#pragma unroll
    for (int i = 0; i < kFilterPasses; ++i) {
      const int filter_row = first_filter_ + row(i);
      const bool inside = live && filter_row < layout.padded_filters;
      const std::int64_t offset = std::int64_t{step} * layout.padded_filters * row_bytes +
                                  swizzle(filter_row * row_bytes + run * 16, row_bytes);
      copies_[kPixelPasses + i].start(target(Tile::kPixels + row(i)),
                                      a_.filters.weights<std::byte>().get() + (inside ? offset : 0),
                                      inside ? kChannelRun : 0);
    }
  }

  __device__ __forceinline__ void land() {
#pragma unroll
    for (RunCopy& copy : copies_) copy.land();
  }

 private:
  static constexpr int kPixelPasses = Tile::kPixels / Tile::kRowsPerPass;
  static constexpr int kFilterPasses = Tile::kFilters / Tile::kRowsPerPass;

  __device__ __forceinline__ static int row(int pass) {
    return pass * Tile::kRowsPerPass + threadIdx.x / kSlabRuns;
  }

  const Arguments& a_;
  int first_filter_, first_channel_;
  Position corners_[kPixelPasses];
  RunCopy copies_[kPixelPasses + kFilterPasses];
};

template <class T, int kBands>
__device__ __forceinline__ void multiply_slab(Band (&bands)[2][kBands], std::uint32_t slab, int pixel_row,
                                              int filter_row) {
  const int lane = threadIdx.x % 32;
  const auto at = [&](int row, int run) { return slab + swizzle(row * kSlabBytes + run * 16, kSlabBytes); };
#pragma unroll
  for (int run = 0; run < kSlabRuns; run += 2) {
    const uint4 pixels[2] = {load_matrices(at(pixel_row + lane % 16, run + lane / 16)),
                             load_matrices(at(pixel_row + 16 + lane % 16, run + lane / 16))};
#pragma unroll
    for (int pair = 0; pair < 2 * kBands; ++pair) {
      const uint4 filters =
          load_matrices(at(filter_row + 16 * pair + lane / 16 * 8 + lane % 8, run + lane / 8 % 2));
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        float* sums = bands[m][pair / 2].sums + pair % 2 * 8;
        multiply_add<T>(sums, pixels[m], {filters.x, filters.y});
        multiply_add<T>(sums + 4, pixels[m], {filters.z, filters.w});
      }
    }
  }
}

template <class T, class Tile>
__global__ __launch_bounds__(Tile::kThreads, 2) void warp_convolution(const __grid_constant__ Arguments a) {
  if constexpr (kHasTensorCores<T>) {
    constexpr int kSlots = RunCopy::kNeedsRegisters ? 2 : Tile::kFilters > 64 ? 3 : 4;
    __shared__ alignas(128) std::byte ring[kSlots][Tile::kSlabSize];
    release_successors();

    const auto [pixel_tile, filter_tile] = a.filter_tiles.divide(blockIdx.x);
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int pixel_row = warp % Tile::kWarpsDown * 32;
    const int filter_row = warp / Tile::kWarpsDown * Tile::kBands * kFilterBand;
    const int first_filter = filter_tile * Tile::kFilters + filter_row;
    Band bands[2][Tile::kBands];
#pragma unroll
    for (int b = 0; b < Tile::kBands; ++b) {
      bands[0][b].fill(a.filters, first_filter + b * kFilterBand);
      bands[1][b] = bands[0][b];
    }

    SlabLoader<T, Tile> loader(a, pixel_tile * Tile::kPixels, filter_tile * Tile::kFilters);
    const int slabs = ceil_div(a.filters.layout.steps() * a.runs_per_step.value(), kSlabRuns);
    wait_for_predecessors();
    for (int slab = 1 - kSlots; slab < slabs; ++slab) {
      if (slab >= 0) {
        RunCopy::wait_for_batches<kSlots - 2>();
        __syncthreads();
      }
      const int ahead = slab + kSlots - 1;
      if (ahead < slabs) loader.start(ahead, ring[ahead % kSlots]);
      if (slab >= 0)
        multiply_slab<T>(bands, shared_address(ring[slab % kSlots]), pixel_row, Tile::kPixels + filter_row);
      if (ahead < slabs) loader.land();
      RunCopy::end_batch();
    }

    EpilogueWriter<T> writer(a.epilogue);
#pragma unroll
    for (int m = 0; m < 2; ++m) {
      const int upper = pixel_tile * Tile::kPixels + pixel_row + 16 * m + lane / 4;
      const int2 pixels{a.epilogue.pixel_at(a.raster.locate(upper)),
                        a.epilogue.pixel_at(a.raster.locate(upper + 8))};
      writer.finish(bands[m], pixels, first_filter);
    }
  }
}

std::int64_t block_count(const ConvolutionTask& task, const Tactic& tactic) {
  return ceil_div<std::int64_t>(task.result_shape().pixels(), tactic.tile_pixels) *
         ceil_div(task.filters(), tactic.tile_filters);
}

}  // namespace

std::vector<Tactic> warp_tactics(const ConvolutionTask& task, const DeviceProperties& device) {
  const FilterLayout layout = filter_layout(task, Algorithm::kWarp);
  std::vector<Tactic> tactics{{Algorithm::kWarp, 64, 32}};
  for (const auto& [pixels, filters] : {std::pair(64, 64), std::pair(128, 128)}) {
    if (layout.is_one_bundle() ? filters < 2 * layout.padded_filters : layout.bundle_filters % filters == 0) {
      tactics.push_back({Algorithm::kWarp, pixels, filters});
    }
  }
  // The busiest multiprocessor sets the time, and a tile costs its arithmetic plus what it fetches.
  std::ranges::sort(tactics, {}, [&](const Tactic& tactic) {
    const int cost =
        tactic.tile_pixels * tactic.tile_filters + 64 * (tactic.tile_pixels + tactic.tile_filters);
    return ceil_div<std::int64_t>(block_count(task, tactic), device.multiprocessors) * cost;
  });
  return tactics;
}

Launch convolve_by_warps(const ConvolutionTask& task, const Tactic& tactic, const PackedFilters& filters) {
  const Arguments arguments{task.input,
                            task.window,
                            filters,
                            Epilogue(task),
                            Raster(task.result_shape().size()),
                            Divisor(ceil_div(task.filters(), tactic.tile_filters)),
                            Divisor(filters.layout.depth / kChannelRun),
                            Divisor(task.window.taps()),
                            Divisor(task.window.x.size)};
  const auto blocks = static_cast<unsigned>(block_count(task, tactic));
  return with_16_bit_type(task.type(), [&]<class T>(T) {
    const auto with = [&]<class Tile>(Tile) {
      return Launch(warp_convolution<T, Tile>,
                    {.blocks = blocks, .threads = Tile::kThreads, .starts_early = true}, arguments);
    };
    if (tactic.tile_filters == 32) return with(Tile<64, 32, 1>{});
    return tactic.tile_filters == 64 ? with(Tile<64, 64, 1>{}) : with(Tile<128, 128, 2>{});
  });
}

}  // namespace duskdet::cuda
