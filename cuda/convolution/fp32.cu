// Implicit GEMM in true fp32, without tensor cores. A thread sums four pixels by one run of filters.
#include <algorithm>
#include <bit>

#include "convolution/algorithms.h"
#include "convolution/epilogue.cuh"

namespace duskdet::cuda {
namespace {

constexpr int kTilePixels = 64, kTileFilters = 2 * kFilterBand, kDepth = kChannelRun;
constexpr int kThreads = kTilePixels / 4 * kTileFilters / kChannelRun, kMaxSlices = 4;

struct Arguments {
  Tensor input;
  Window window;
  PackedFilters filters;
  Epilogue epilogue;
  Raster raster;
  Divisor filter_tiles, taps, columns;
};

// Four channels of one pixel under one tap, and four filters' weights for one channel.
struct Fetched {
  float4 values, weights;
};

__device__ __forceinline__ Fetched fetch(const Arguments& a, Position at, int first_filter, int first_channel,
                                         int step) {
  const Shape& shape = a.input.shape;
  const auto [block, tap] = a.taps.divide(step);
  const auto [u, v] = a.columns.divide(tap);
  const int y = a.window.y.source(at.y, u), x = a.window.x.source(at.x, v);
  const int channel = first_channel + block * kDepth + threadIdx.x % 2 * 4, left = shape.c - channel;
  Fetched fetched{};
  if (left > 0 && at.image < shape.n && y >= 0 && y < shape.h && x >= 0 && x < shape.w) {
    const float4 values = *reinterpret_cast<const float4*>(a.input.pixel<float>(at.image, y, x) + channel);
    fetched.values = {values.x, left > 1 ? values.y : 0, left > 2 ? values.z : 0, left > 3 ? values.w : 0};
  }
  const std::int64_t row = std::int64_t{step} * kDepth + threadIdx.x / 16;
  const std::int64_t offset = row * a.filters.layout.padded_filters + first_filter + threadIdx.x % 16 * 4;
  fetched.weights = a.filters.weights<float4>()[offset / 4];
  return fetched;
}

struct Slot {
  float values[kDepth][kTilePixels + 4], weights[kDepth][kTileFilters];
};

// Adds the other slices' sums to the first one's, a pixel at a time.
__device__ __forceinline__ void gather_sums(Slot (*slots)[2], Run (&sums)[4]) {
  const auto part = [&](int slice) {
    return reinterpret_cast<float*>(slots[slice]) + threadIdx.x * kChannelRun;
  };
#pragma unroll
  for (Run& sum : sums) {
    __syncthreads();
    store_run(part(threadIdx.y), sum);
    __syncthreads();
    for (int slice = 1; slice < blockDim.y && threadIdx.y == 0; ++slice) {
      const Run other = load_run(part(slice));
#pragma unroll
      for (int i = 0; i < kChannelRun; ++i) sum[i] += other[i];
    }
  }
}

// On small maps a block has several slices of threads, which take the steps in turn.
__global__ __launch_bounds__(kThreads* kMaxSlices) void fp32_convolution(
    const __grid_constant__ Arguments a) {
  extern __shared__ __align__(16) Slot slots[][2];
  release_successors();
  const auto [pixel_tile, filter_tile] = a.filter_tiles.divide(blockIdx.x);
  const int first_pixel = pixel_tile * kTilePixels, first_filter = filter_tile * kTileFilters;
  const int first_channel = a.filters.layout.first_channel(first_filter), steps = a.filters.layout.steps();
  const int own_row = threadIdx.x / 8 * 4, own_column = threadIdx.x % 8 * kChannelRun;
  const int slice = threadIdx.y, slices = blockDim.y;
  const Position fetched_pixel = a.raster.locate(first_pixel + threadIdx.x / 2);
  const auto fetch_step = [&](int step) {
    return step < steps ? fetch(a, fetched_pixel, first_filter, first_channel, step) : Fetched{};
  };
  Run sums[4];
#pragma unroll
  for (Run& sum : sums) sum = slice == 0 ? load_run(&a.filters.bias()[first_filter + own_column]) : Run{};

  wait_for_predecessors();
  Fetched next = fetch_step(slice), after_next = fetch_step(slice + slices);
  for (int round = 0; round * slices < steps; ++round) {
    Slot& slot = slots[slice][round % 2];
    const float channels[4] = {next.values.x, next.values.y, next.values.z, next.values.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) slot.values[threadIdx.x % 2 * 4 + i][threadIdx.x / 2] = channels[i];
    reinterpret_cast<float4*>(slot.weights)[threadIdx.x] = next.weights;
    __syncthreads();
    next = after_next;
    after_next = fetch_step((round + 2) * slices + slice);
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      const float4 loaded = *reinterpret_cast<const float4*>(&slot.values[k][own_row]);
      const float pixels[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
      const Run filters = load_run(&slot.weights[k][own_column]);
#pragma unroll
      for (int i = 0; i < 4 * kChannelRun; ++i)
        sums[i / 8][i % 8] = fmaf(pixels[i / 8], filters[i % 8], sums[i / 8][i % 8]);
    }
  }
  if (slices > 1) gather_sums(slots, sums);
  if (slice > 0) return;

  EpilogueWriter<float> writer(a.epilogue);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    writer.finish(sums[i], a.epilogue.pixel_at(a.raster.locate(first_pixel + own_row + i)),
                  first_filter + own_column);
  }
}

}  // namespace

Launch convolve_fp32(const ConvolutionTask& task, const PackedFilters& filters,
                     const DeviceProperties& device) {
  const Shape shape = task.result_shape();
  const int filter_tiles = filters.layout.padded_filters / kTileFilters;
  const auto blocks =
      static_cast<unsigned>(ceil_div<std::int64_t>(shape.pixels(), kTilePixels) * filter_tiles);
  const int slices =
      std::bit_floor(std::clamp<unsigned>(kMaxSlices * device.multiprocessors / blocks, 1, kMaxSlices));
  const Grid grid{.blocks = blocks,
                  .threads = dim3(kThreads, slices),
                  .shared_bytes = slices * 2 * static_cast<int>(sizeof(Slot)),
                  .starts_early = true};
  return Launch(fp32_convolution, grid,
                {task.input, task.window, filters, Epilogue(task), Raster(shape.size()),
                 Divisor(filter_tiles), Divisor(task.window.taps()), Divisor(task.window.x.size)});
}

}  // namespace duskdet::cuda
