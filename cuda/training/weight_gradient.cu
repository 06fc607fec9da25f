#include "training/weight_gradient.h"

#include "device/mma.cuh"

namespace duskdet::cuda {
namespace {

constexpr int kStepPixels = WeightGradientGemm::kStepPixels, kPlainTile = WeightGradientGemm::kPlainTile;
constexpr int kTensorThreads = 128, kPlainThreads = 256;

// The part of the product that a block computes.
struct BlockTile {
  int first_filter, first_column;  // Within the bundle.
  int first_pixel, steps;
  float* sums;  // Of the bundle, for this split.

  __device__ __forceinline__ BlockTile(const WeightGradientGemm& product, DevicePointer<float> all_sums) {
    const int tiles_down = ceil_div(product.filters, product.tile_filters);
    first_filter = blockIdx.x % tiles_down * product.tile_filters;
    first_column = blockIdx.x / tiles_down * product.tile_columns;
    first_pixel = blockIdx.y * product.steps_per_split * kStepPixels;
    steps = min(product.steps_per_split, static_cast<int>(ceil_div<std::int64_t>(
                                             product.gradient.shape.pixels() - first_pixel, kStepPixels)));
    sums = all_sums.get() + blockIdx.y * product.sums() + blockIdx.z * (product.sums() / product.bundles);
  }
};

// The channel of the gradient at which a run of the bundle's filters starts, or -1 beyond them.
__device__ __forceinline__ int gradient_channel(const WeightGradientGemm& product, int filter) {
  const int channel = blockIdx.z * product.filters + filter;
  return filter < product.filters && channel < product.gradient.shape.c ? channel : -1;
}

// Where a run of columns lies, from the corner of a pixel's window.
struct Column {
  int down, right, channel;

  Column() = default;
  __device__ __forceinline__ Column(const WeightGradientGemm& product, int column) {
    const int tap = column / product.channels;
    channel = blockIdx.z * product.channels + column % product.channels;
    right = tap % product.window.x.size * product.window.x.dilation;
    const bool exists = column < product.columns() && channel < product.input.shape.c;
    down = exists ? tap / product.window.x.size * product.window.y.dilation : kNowhere;
  }

  static constexpr int kNowhere = -(1 << 29);
};

// The window of one pixel of the gradient.
struct Patch {
  bool exists;
  int image, top, left;

  __device__ __forceinline__ Patch(const WeightGradientGemm& product, const Raster& raster, unsigned pixel)
      : exists(pixel < product.gradient.shape.pixels()) {
    const Position position = raster.locate(exists ? pixel : 0);
    image = position.image;
    top = exists ? product.window.y.source(position.y, 0) : Column::kNowhere;
    left = product.window.x.source(position.x, 0);
  }

  // Null in the padding.
  template <class T>
  __device__ __forceinline__ const T* find(const Tensor& input, const Column& column) const {
    const int y = top + column.down, x = left + column.right;
    const bool inside = static_cast<unsigned>(y) < input.shape.h && static_cast<unsigned>(x) < input.shape.w;
    return inside ? input.pixel<T>(image, y, x) + column.channel : nullptr;
  }
};

// Both operands lie pixel by pixel, which is across the grain of mma, so both are transposed as they are
// loaded. What the channels after the last hold reaches only sums that nobody reads.
template <class T, int kFilters, int kColumns>
__global__ void __launch_bounds__(kTensorThreads, 2)
    multiply_on_tensor_cores(WeightGradientGemm product, Raster raster, DevicePointer<float> all_sums) {
  if constexpr (kHasTensorCores<T>) {
    constexpr int kStages = kHasAsyncCopies ? WeightGradientGemm::kMaxStages : 2;
    constexpr int kRow = WeightGradientGemm::stage_row_values(kFilters, kColumns),
                  kStage = kStepPixels * kRow;
    constexpr int kWarpFilters = kFilters < 64 ? kFilters : 64, kWarpsDown = kFilters / kWarpFilters;
    constexpr int kWarpColumns = kColumns / (kTensorThreads / 32 / kWarpsDown);
    // Values that a pixel's threads copy at once.
    constexpr int kSpan = kTensorThreads / kStepPixels * kChannelRun;
    constexpr int kGradientCopies = kFilters / kSpan, kPatchCopies = kColumns / kSpan;
    extern __shared__ uint4 shared[];
    T* const stages = reinterpret_cast<T*>(shared);

    const BlockTile tile(product, all_sums);
    const int own_pixel = threadIdx.x / (kSpan / kChannelRun), own_run = threadIdx.x * kChannelRun % kSpan;
    int gradient_channels[kGradientCopies];
    Column columns[kPatchCopies];
#pragma unroll
    for (int i = 0; i < kGradientCopies; ++i)
      gradient_channels[i] = gradient_channel(product, tile.first_filter + i * kSpan + own_run);
#pragma unroll
    for (int i = 0; i < kPatchCopies; ++i)
      columns[i] = Column(product, tile.first_column + i * kSpan + own_run);

    RunCopy<> copies[kGradientCopies + kPatchCopies];
    const auto start_copies = [&](int step) {
      const unsigned pixel = tile.first_pixel + step * kStepPixels + own_pixel;
      const Patch patch(product, raster, pixel);
      T* const row = stages + step % kStages * kStage + own_pixel * kRow + own_run;
#pragma unroll
      for (int i = 0; i < kGradientCopies; ++i) {
        const bool exists = patch.exists && gradient_channels[i] >= 0;
        copies[i].start(shared_address(row + i * kSpan),
                        product.gradient.pixel<T>(pixel) + gradient_channels[i], exists ? kChannelRun : 0);
      }
#pragma unroll
      for (int i = 0; i < kPatchCopies; ++i) {
        const T* const source = patch.find<T>(product.input, columns[i]);
        copies[kGradientCopies + i].start(shared_address(row + kFilters + i * kSpan), source,
                                          source ? kChannelRun : 0);
      }
    };
    const auto land_copies = [&] {
#pragma unroll
      for (int i = 0; i < kGradientCopies + kPatchCopies; ++i) copies[i].land();
    };

    wait_for_predecessors();
    release_successors();
    for (int step = 0; step < kStages - 1; ++step) {
      if (step < tile.steps) start_copies(step), land_copies();
      RunCopy<>::end_batch();
    }

    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int warp_filter = warp % kWarpsDown * kWarpFilters, warp_column = warp / kWarpsDown * kWarpColumns;
    const int gradient_offset = (lane / 16 * 8 + lane % 8) * kRow + warp_filter + lane / 8 % 2 * 8;
    const int patch_offset = lane % 16 * kRow + kFilters + warp_column + lane / 16 * 8;
    float sums[kWarpFilters / 16][kWarpColumns / 8][4] = {};
    for (int step = 0; step < tile.steps; ++step) {
      RunCopy<>::wait_for_batches<kStages - 2>();
      __syncthreads();
      const bool more = step + kStages - 1 < tile.steps;
      if (more) start_copies(step + kStages - 1);
      RunCopy<>::end_batch();
#pragma unroll
      for (int depth = 0; depth < kStepPixels; depth += 16) {
        const T* const rows = stages + step % kStages * kStage + depth * kRow;
        uint4 gradients[kWarpFilters / 16];
#pragma unroll
        for (int i = 0; i < kWarpFilters / 16; ++i)
          gradients[i] = load_transposed(rows + gradient_offset + 16 * i);
#pragma unroll
        for (int j = 0; j < kWarpColumns / 16; ++j) {
          const uint4 patches = load_transposed(rows + patch_offset + 16 * j);
#pragma unroll
          for (int i = 0; i < kWarpFilters / 16; ++i) {
            multiply_add<T>(sums[i][2 * j], gradients[i], {patches.x, patches.y});
            multiply_add<T>(sums[i][2 * j + 1], gradients[i], {patches.z, patches.w});
          }
        }
      }
      if (more) land_copies();
    }

#pragma unroll
    for (int i = 0; i < kWarpFilters / 8; ++i) {
      const int filter = tile.first_filter + warp_filter + 8 * i + lane / 4;
#pragma unroll
      for (int j = 0; j < kWarpColumns / 8; ++j) {
        const int column = tile.first_column + warp_column + 8 * j + lane % 4 * 2;
        if (filter >= product.filters || column >= product.columns()) continue;
        *reinterpret_cast<float2*>(tile.sums + std::int64_t{filter} * product.columns() + column) = {
            sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]};
      }
    }
  }
}

// Each thread sums four filters by four columns.
__global__ void __launch_bounds__(kPlainThreads)
    multiply_in_fp32(WeightGradientGemm product, Raster raster, DevicePointer<float> all_sums) {
  constexpr int kQuads = kPlainTile / 4, kRowsAtOnce = kPlainThreads / kQuads,
                kCopies = kStepPixels / kRowsAtOnce;
  __shared__ float4 gradients[kStepPixels][kQuads], patches[kStepPixels][kQuads];
  const BlockTile tile(product, all_sums);
  const int across = threadIdx.x % kQuads, down = threadIdx.x / kQuads;
  const int channel = gradient_channel(product, tile.first_filter + 4 * across);
  const Column column(product, tile.first_column + 4 * across);
  float4 next_gradients[kCopies], next_patches[kCopies];
  const auto fetch = [&](int step) {
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      const unsigned pixel = tile.first_pixel + step * kStepPixels + i * kRowsAtOnce + down;
      const Patch patch(product, raster, pixel);
      const float* const source = patch.find<float>(product.input, column);
      next_gradients[i] =
          patch.exists && channel >= 0
              ? *reinterpret_cast<const float4*>(product.gradient.pixel<float>(pixel) + channel)
              : float4{};
      next_patches[i] = source ? *reinterpret_cast<const float4*>(source) : float4{};
    }
  };

  wait_for_predecessors();
  release_successors();
  fetch(0);
  float4 sums[4] = {};
  for (int step = 0; step < tile.steps; ++step) {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      gradients[i * kRowsAtOnce + down][across] = next_gradients[i];
      patches[i * kRowsAtOnce + down][across] = next_patches[i];
    }
    __syncthreads();
    if (step + 1 < tile.steps) fetch(step + 1);
#pragma unroll 8
    for (int pixel = 0; pixel < kStepPixels; ++pixel) {
      const float4 gradient = gradients[pixel][down], patch = patches[pixel][across];
      const float factors[] = {gradient.x, gradient.y, gradient.z, gradient.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        sums[i] = {sums[i].x + factors[i] * patch.x, sums[i].y + factors[i] * patch.y,
                   sums[i].z + factors[i] * patch.z, sums[i].w + factors[i] * patch.w};
      }
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int filter = tile.first_filter + 4 * down + i, first = tile.first_column + 4 * across;
    if (filter >= product.filters || first >= product.columns()) continue;
    *reinterpret_cast<float4*>(tile.sums + std::int64_t{filter} * product.columns() + first) = sums[i];
  }
}

// What it takes to find the weight that a sum belongs to.
struct SumPlaces {
  Divisor columns, channels, group_filters, groups_per_bundle;
  int group_channels;

  explicit SumPlaces(const WeightGradientGemm& product)
      : columns(product.columns()),
        channels(product.channels),
        group_filters(product.gradient.shape.c / product.groups),
        groups_per_bundle(product.groups_per_bundle),
        group_channels(product.input.shape.c / product.groups) {}
};

// Along x, threads take sums. Along y they share the splits.
__global__ void __launch_bounds__(kPlainThreads)
    add_splits_kernel(WeightGradientGemm product, SumPlaces places, DevicePointer<const float> sums,
                      DevicePointer<float> weight_gradients) {
  __shared__ float shared[kPlainThreads];
  wait_for_predecessors();
  release_successors();
  const std::int64_t index = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x, count = product.sums();
  float total = 0;
#pragma unroll 4
  for (int split = threadIdx.y; split < product.splits && index < count; split += blockDim.y) {
    total += sums[split * count + index];
  }
  shared[threadIdx.y * blockDim.x + threadIdx.x] = total;
  __syncthreads();
  if (threadIdx.y > 0 || index >= count) return;
  for (int row = 1; row < blockDim.y; ++row) total += shared[row * blockDim.x + threadIdx.x];

  const auto [filter, column] = places.columns.divide(static_cast<int>(index));
  const auto [tap, bundle_channel] = places.channels.divide(column);
  const int group = places.group_filters.divide(filter).quotient;
  const int channel =
      bundle_channel - places.groups_per_bundle.divide(group).remainder * places.group_channels;
  if (group >= product.groups || channel < 0 || channel >= places.group_channels) return;
  weight_gradients[(filter * places.group_channels + channel) * product.window.taps() + tap] += total;
}

}  // namespace

Launch multiply_by_splits(const WeightGradientGemm& product, DevicePointer<float> sums) {
  const dim3 blocks(product.tiles(), product.splits, product.bundles);
  const Raster raster(product.gradient.shape.size());
  if (product.input.type == ElementType::kFp32) {
    return Launch(multiply_in_fp32, {.blocks = blocks, .threads = kPlainThreads, .starts_early = true},
                  product, raster, sums);
  }
  const Grid grid{.blocks = blocks,
                  .threads = kTensorThreads,
                  .shared_bytes = product.shared_bytes,
                  .starts_early = true};
  return with_16_bit_type(product.input.type, [&]<class T>(T) {
    const auto kernel = product.tile_filters == 32   ? multiply_on_tensor_cores<T, 32, 128>
                        : product.tile_filters == 64 ? multiply_on_tensor_cores<T, 64, 192>
                                                     : multiply_on_tensor_cores<T, 128, 128>;
    return Launch(kernel, grid, product, raster, sums);
  });
}

Launch add_splits(const WeightGradientGemm& product, DevicePointer<const float> sums,
                  DevicePointer<float> weight_gradients) {
  const unsigned rows = product.splits >= 32 ? 8 : product.splits >= 16 ? 2 : 1, width = kPlainThreads / rows;
  const Grid grid{.blocks = static_cast<unsigned>(ceil_div<std::int64_t>(product.sums(), width)),
                  .threads = {width, rows},
                  .starts_early = true};
  return Launch(add_splits_kernel, grid, product, SumPlaces(product), sums, weight_gradients);
}

}  // namespace duskdet::cuda
