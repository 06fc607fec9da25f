// A warp takes a tile of 4 x 8 output pixels, and goes through the wide channels a slab at a time: it expands
// the tile's whole field into shared memory, filters that into registers, and projects from there. All three
// run on the tensor cores, the depthwise filter as a diagonal matrix for each tap: that wastes arithmetic,
// which is cheap, and saves instructions, which are not. On small maps, several warps share out a tile's
// slabs.
#include "convolution/bottleneck.h"

#include <algorithm>

#include "convolution/epilogue.cuh"

namespace duskdet::cuda {
namespace {

constexpr int kTileRows = 4, kTileColumns = 8;

struct Arguments {
  Tensor input;
  PackedFilters projection_bias;
  DevicePointer<const uint4> records;
  SlabRecord record;
  int slabs;
  FusedActivation expansion_activation, depthwise_activation;
  int pad_top, pad_left;
  Epilogue epilogue;
  Raster tiles;
  bool copies_async;
  int input_pitch, warp_runs, tile_runs;  // Of shared memory, in runs.
};

// The input pixels that a tile depends on.
template <int kWindowSize, int kWindowStride>
struct Field {
  static constexpr int kSize = kWindowSize, kStride = kWindowStride, kTaps = kSize * kSize;
  static constexpr int kRows = (kTileRows - 1) * kStride + kSize,
                       kColumns = (kTileColumns - 1) * kStride + kSize;
  static constexpr int kPixels = round_up(kRows * kColumns, 32);

  Position corner;

  // The input's number for the field's `index`-th pixel; -1 for padding.
  __device__ __forceinline__ int pixel(const Shape& shape, unsigned index) const {
    const unsigned y = corner.y + index / kColumns, x = corner.x + index % kColumns;
    const bool inside = index < kRows * kColumns && corner.image < shape.n && y < shape.h && x < shape.w;
    return inside ? static_cast<int>((corner.image * shape.h + y) * shape.w + x) : -1;
  }
};

// As the registers allow.
template <class Field, int kBands>
constexpr int kMaxWarps = Field::kSize == 5 ? 8
                          : kBands == 1     ? 16
                                            : 12;

template <class Field, int kBands>
struct SlabFilters {
  uint4 expansion_bias, depthwise_bias, taps[ceil_div(Field::kTaps, 4)];
  uint4 expansion[kMaxExpandedSlabs], projection[2 * kBands];

  __device__ __forceinline__ SlabFilters(const Arguments& a, int slab) {
    const SlabRecord& record = a.record;
    const uint4* items = &a.records[slab * record.items() * 32 + threadIdx.x];
    expansion_bias = items[32 * SlabRecord::kExpansionBias];
    depthwise_bias = items[32 * SlabRecord::kDepthwiseBias];
#pragma unroll
    for (int i = 0; i < std::ssize(taps); ++i) taps[i] = items[32 * (SlabRecord::kFirstTaps + i)];
#pragma unroll
    for (int i = 0; i < kMaxExpandedSlabs; ++i) {
      if (i < record.expansion_items)
        expansion[i] = items[32 * (SlabRecord::kFirstTaps + std::ssize(taps) + i)];
    }
#pragma unroll
    for (int i = 0; i < 2 * kBands; ++i) {
      projection[i] =
          items[32 * min(record.first_projection + blockIdx.y * 2 * kBands + i, record.items() - 1)];
    }
  }
};

// The sums of 32 pixels by one slab: [16 pixels][8 channels][upper or lower pixel][channel of a pair].
struct SlabSums {
  float values[16];

  __device__ __forceinline__ explicit SlabSums(uint4 bias) {
    const std::uint32_t words[] = {bias.x, bias.y, bias.z, bias.w};
#pragma unroll
    for (int i = 0; i < 16; ++i) values[i] = __uint_as_float(words[i / 4 % 2 * 2 + i % 2]);
  }

  __device__ __forceinline__ float* block(int m, int run) { return values + 8 * m + 4 * run; }

  template <class T>
  __device__ __forceinline__ uint4 as_operand(int m) const {
    const float* v = values + 8 * m;
    return {pack_pair<T>(v[0], v[1]), pack_pair<T>(v[2], v[3]), pack_pair<T>(v[4], v[5]),
            pack_pair<T>(v[6], v[7])};
  }
};

// Fetches `runs` runs of the field's pixels, from `first_channel`. Each of `parts` warps does a share.
template <class T, class Field>
__device__ __forceinline__ void fetch_field(const Arguments& a, const Field& field, int first_channel,
                                            int runs, int part, int parts, uint4* target, int pixel_pitch,
                                            int run_pitch) {
  const Tensor& input = a.input;
#pragma unroll
  for (int first = 0; first < Field::kPixels; first += 32) {
    const int index = first + threadIdx.x, pixel = field.pixel(input.shape, index);
#pragma unroll 1
    for (int run = part; run < runs; run += parts) {
      const int channel = first_channel + run * kChannelRun;
      const int count = pixel < 0 ? 0 : max(0, min(input.shape.c - channel, kChannelRun));
      const auto fetch_by = [&](auto copy) {
        copy.start(shared_address(target + index * pixel_pitch + run * run_pitch),
                   input.pixel<T>(pixel) + channel, count);
        copy.land();
      };
      a.copies_async ? fetch_by(RunCopy<>{}) : fetch_by(RunCopy<false>{});
    }
  }
  RunCopy<>::end_batch();
  RunCopy<>::wait_for_batches<0>();
}

// From `narrow`, [field pixel][run], to `wide`, [run][field pixel].
template <class T, class Field, class Filters>
__device__ __forceinline__ void expand(const Arguments& a, const Field& field, const Filters& filters,
                                       const uint4* narrow, uint4* wide, OverflowWatch<T>& watch) {
  const int lane = threadIdx.x;
#pragma unroll 1
  for (int first = 0; first < Field::kPixels; first += 32) {
    SlabSums sums(filters.expansion_bias);
#pragma unroll
    for (int k = 0; k < kMaxExpandedSlabs; ++k) {
      if (k == a.record.expansion_items) break;
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        const uint4 pixels = load_matrices(
            shared_address(narrow + (first + 16 * m + lane % 16) * a.input_pitch + 2 * k + lane / 16));
        multiply_add<T>(sums.block(m, 0), pixels, {filters.expansion[k].x, filters.expansion[k].y});
        multiply_add<T>(sums.block(m, 1), pixels, {filters.expansion[k].z, filters.expansion[k].w});
      }
    }
    activate<T>(a.expansion_activation, sums.values);
    // The depthwise filter pads with zeros, not with what the expansion makes of them.
    const unsigned inside = __ballot_sync(~0u, field.pixel(a.input.shape, first + lane) >= 0) >> lane / 4;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int eighth = i / 4 * 16 + i % 2 * 8, run = i / 2 % 2;
      const std::uint32_t pair =
          inside >> eighth & 1 ? pack_pair<T>(sums.values[2 * i], sums.values[2 * i + 1]) : 0;
      watch.see(pair);
      reinterpret_cast<std::uint32_t*>(wide + run * Field::kPixels + first + eighth)[lane] = pair;
    }
  }
}

template <class T, class Field, class Filters>
__device__ __forceinline__ SlabSums filter_tile(const Arguments& a, const Filters& filters,
                                                const uint4* wide) {
  const int lane = threadIdx.x;
  // Byte selectors that put a weight on the diagonal, for either run, and zeros elsewhere.
  constexpr std::uint32_t kZeros = 0x4444;
  const auto selector = [&](std::uint32_t bytes) {
    return lane / 8 != lane % 4 ? kZeros : lane / 4 % 2 ? bytes << 8 | 0x44 : 0x4400 | bytes;
  };
  const std::uint32_t selectors[] = {selector(0x10), selector(0x32)};
  const uint4* own =
      wide + lane / 16 * Field::kPixels + (lane / 8 % 2 * Field::kColumns + lane % 8) * Field::kStride;
  SlabSums sums(filters.depthwise_bias);
#pragma unroll
  for (int tap = 0; tap < Field::kTaps; ++tap) {
    const uint4 four = filters.taps[tap / 4];
    const std::uint32_t weights = tap % 4 == 0   ? four.x
                                  : tap % 4 == 1 ? four.y
                                  : tap % 4 == 2 ? four.z
                                                 : four.w;
#pragma unroll
    for (int m = 0; m < 2; ++m) {
      const int row = 2 * m * Field::kStride + tap / Field::kSize;
      const uint4 pixels = load_matrices(shared_address(own + row * Field::kColumns + tap % Field::kSize));
      multiply_add_shallow<T>(sums.block(m, 0), {pixels.x, pixels.y}, __byte_perm(weights, 0, selectors[0]));
      multiply_add_shallow<T>(sums.block(m, 1), {pixels.z, pixels.w}, __byte_perm(weights, 0, selectors[1]));
    }
  }
  activate<T>(a.depthwise_activation, sums.values);
  return sums;
}

// The slices of a tile add up their sums through shared memory, and share out the finishing.
template <class T, int kBands>
__device__ __forceinline__ void finish_tile(const Arguments& a, Position at, const Band (&bands)[2][kBands],
                                            uint4* own) {
  const int lane = threadIdx.x, slice = threadIdx.y, slices = blockDim.y;
  const auto parts = reinterpret_cast<Quad<float>*>(own) + lane;
#pragma unroll
  for (int i = 0; i < 8 * kBands; ++i) {
    const float* sums = bands[i / 4 % 2][i / 8].sums + i % 4 * 4;
    parts[32 * i] = {sums[0], sums[1], sums[2], sums[3]};
  }
  if (slices > 1) __syncthreads();
  EpilogueWriter<T> writer(a.epilogue);
#pragma unroll 1
  for (int item = slice; item < 2 * kBands; item += slices) {
    const auto pixel = [&](int row) {
      return a.epilogue.pixel_at({at.image, at.y + item % 2 * 2 + row, at.x + lane / 4});
    };
    Band total[1] = {};
#pragma unroll 1
    for (int other = 0; other < slices; ++other) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        Quad(parts[(other - slice) * a.warp_runs + 32 * (4 * item + i)]).add_to(total[0].sums + 4 * i);
    }
    writer.finish(total, {pixel(0), pixel(1)}, (blockIdx.y * kBands + item / 2) * kFilterBand);
  }
}

// Threads are (lane, slice of the slabs, tile). A block has several slices or several tiles, not both.
template <class T, class Field, int kBands>
__global__ __launch_bounds__(32 *
                             kMaxWarps<Field, kBands>) void bottleneck(const __grid_constant__ Arguments a) {
  if constexpr (kHasTensorCores<T>) {
    extern __shared__ uint4 memory[];
    release_successors();
    const int slice = threadIdx.y, slices = blockDim.y;
    uint4* const wide = memory + threadIdx.z * a.tile_runs + slice * a.warp_runs;
    uint4* const narrow = memory + threadIdx.z * a.tile_runs + slices * a.warp_runs;
    const Position tile = a.tiles.locate(blockIdx.x * blockDim.z + threadIdx.z);
    const Position at{tile.image, tile.y * kTileRows, tile.x * kTileColumns};
    const Field field{{at.image, at.y * Field::kStride - a.pad_top, at.x * Field::kStride - a.pad_left}};
    Band bands[2][kBands];
#pragma unroll
    for (int b = 0; b < kBands; ++b) {
      bands[0][b].fill(a.projection_bias, (blockIdx.y * kBands + b) * kFilterBand, slice == 0);
      bands[1][b] = bands[0][b];
    }

    OverflowWatch<T> watch;
#pragma unroll 1
    for (int slab = slice; slab < a.slabs; slab += slices) {
      const SlabFilters<Field, kBands> filters(a, slab);
      if (slab == slice) wait_for_predecessors();
      if (a.record.expansion_items == 0) {
        fetch_field<T>(a, field, slab * kSlabChannels, 2, 0, 1, wide, 1, Field::kPixels);
      } else {
        if (slab == slice) {
          fetch_field<T>(a, field, 0, 2 * a.record.expansion_items, slice, slices, narrow, a.input_pitch, 1);
          slices > 1 ? __syncthreads() : __syncwarp();
        }
        expand(a, field, filters, narrow, wide, watch);
      }
      __syncwarp();
      const SlabSums filtered = filter_tile<T, Field>(a, filters, wide);
      __syncwarp();
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        const uint4 pixels = filtered.as_operand<T>(m);
        watch.see(pixels);
#pragma unroll
        for (int i = 0; i < 2 * kBands; ++i) {
          float* sums = bands[m][i / 2].sums + i % 2 * 8;
          multiply_add<T>(sums, pixels, {filters.projection[i].x, filters.projection[i].y});
          multiply_add<T>(sums + 4, pixels, {filters.projection[i].z, filters.projection[i].w});
        }
      }
    }
    watch.report(a.epilogue.overflow);
    finish_tile<T>(a, at, bands, wide);
  }
}

template <class T, class Field, int kBands>
Launch launch(Arguments a, const DeviceProperties& device) {
  constexpr int kWarpsPerMultiprocessor = 16, kTilesPerBlock = 2;
  // Odd, so banks do not collide.
  a.input_pitch = a.record.expansion_items ? 2 * a.record.expansion_items + 1 : 0;
  a.warp_runs = std::max(2 * Field::kPixels, 8 * kBands * 32);
  const int input_runs = a.input_pitch * Field::kPixels;
  const int tiles = a.input.shape.n * a.tiles.height.value() * a.tiles.width.value();
  const int filter_tiles = ceil_div(a.epilogue.filters, kBands * kFilterBand);
  const int room = std::min(kMaxWarps<Field, kBands>, (device.shared_bytes / 16 - input_runs) / a.warp_runs);
  const int max_slices =
      std::clamp(device.multiprocessors * kWarpsPerMultiprocessor / (tiles * filter_tiles), 1, room);
  const int slices = ceil_div(a.slabs, ceil_div(a.slabs, max_slices));
  a.tile_runs = slices * a.warp_runs + input_runs;
  const bool paired = slices == 1 && tiles > 4 * device.multiprocessors &&
                      16 * kTilesPerBlock * a.tile_runs <= device.shared_bytes;
  const int tiles_per_block = paired ? kTilesPerBlock : 1;
  const Grid grid{.blocks = dim3(ceil_div(tiles, tiles_per_block), filter_tiles),
                  .threads = dim3(32, slices, tiles_per_block),
                  .shared_bytes = 16 * tiles_per_block * a.tile_runs,
                  .starts_early = true};
  return Launch(bottleneck<T, Field, kBands>, grid, a);
}

}  // namespace

Launch convolve_bottleneck(const Bottleneck& ops, const Tensor& input, const ConvolutionTask& projection,
                           DevicePointer<const std::uint32_t> packed, const DeviceProperties& device) {
  const Window& window = ops.depthwise.window;
  const Shape shape = projection.result_shape();
  const int padded_filters = round_up(shape.c, kFilterBand);
  const Arguments arguments{
      input,
      {{.padded_filters = padded_filters}, packed.as<const std::byte>()},
      (packed + padded_filters).as<const uint4>(),
      SlabRecord(ops),
      ceil_div(ops.depthwise.filters, kSlabChannels),
      ops.expansion ? fused_activation(ops.expansion->activation).value() : FusedActivation{},
      fused_activation(ops.depthwise.activation).value(),
      window.y.pad_before,
      window.x.pad_before,
      Epilogue(projection),
      Raster({ceil_div(shape.w, kTileColumns), ceil_div(shape.h, kTileRows)}),
      device.capability >= kAmpere};
  // A block for each band repeats the first two stages, which costs nothing while multiprocessors are idle.
  const int tiles = shape.n * arguments.tiles.height.value() * arguments.tiles.width.value();
  const bool one_band =
      shape.c <= kFilterBand || tiles * padded_filters / kFilterBand <= device.multiprocessors;
  return with_16_bit_type(projection.type(), [&]<class T>(T) {
    const auto with = [&]<class Field>(Field) {
      return one_band ? launch<T, Field, 1>(arguments, device) : launch<T, Field, 2>(arguments, device);
    };
    if (window.x.size == 3) return window.x.stride == 1 ? with(Field<3, 1>{}) : with(Field<3, 2>{});
    return window.x.stride == 1 ? with(Field<5, 1>{}) : with(Field<5, 2>{});
  });
}

}  // namespace duskdet::cuda
