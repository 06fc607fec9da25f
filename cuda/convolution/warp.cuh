// Implicit GEMM with mma.sync. A block gathers slabs of the input and the filters into a ring in shared
// memory, and each warp multiplies its part of the tile. On a small map, several warps share a part, each
// sums some of the channels, and they add up at the end.
//
// Three taps side by side can share one copy of the input: a tile's pixels are consecutive, so the next tap
// reads the next row of the copy. ldmatrix takes an address for each row, and a row that would lie beyond the
// image's edge is given that of zeros.
#pragma once

#include <climits>
#include <utility>

#include "convolution/algorithms.h"
#include "convolution/epilogue.cuh"
#include "convolution/warp_plan.h"
#include "device/mma.cuh"

namespace duskdet::cuda::warps {

struct Arguments {
  Tensor input;
  Window window;
  PackedFilters filters;
  Raster raster;
  bool runs_backwards;
  int pixels, slabs, stages;
  int steps;      // Of the filters.
  int runs_log2;  // Of the runs of channels that a unit has of one tap.
  Divisor filter_tiles, bundle_filters;
  Divisor units_per_block, units_per_row;  // A block of channels, and a row of the window.
};

template <int kIndex, bool kAsyncCopies>
struct Tile {
  static constexpr WarpShape kShape = kWarpShapes[kIndex];
  static constexpr bool kShares = kShape.shares(), kAsync = kAsyncCopies;
  static constexpr int kPixels = kShape.pixels, kFilters = kShape.filters, kResults = kShape.results();
  static constexpr int kThreads = 32 * kShape.warps(), kBlocks = kShape.blocks, kSplit = kShape.split;
  static constexpr int kUnits = kShape.units, kTaps = kShape.taps();

  // A warp's part, in strips of 16 pixels and bands of filters.
  static constexpr int kStrips = kShape.warp_pixels / 16, kBands = kShape.warp_filters / kFilterBand;
  static constexpr int kWarpsDown = kPixels / kShape.warp_pixels, kParts = kShape.warps() / kSplit;

  // A slab has a row for each pixel, and then the filters of each unit and tap.
  static constexpr int kRowBytes = kShape.row_bytes(), kInputRows = kPixels - kShape.zero_rows();
  static constexpr int kFirstFilterByte = kPixels * kRowBytes, kTapBytes = kFilters * kUnitBytes;
  static constexpr int kSlabBytes = kShape.slab_bytes();
};

// A warp's place in its tile.
template <class Tile>
struct Part {
  // Through the shuffle, the compiler learns that a warp's lanes agree.
  unsigned warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  int number = warp % Tile::kParts, slice = Tile::kSplit > 1 ? warp / Tile::kParts : 0;
  int first_row = number % Tile::kWarpsDown * 16 * Tile::kStrips;
  int first_filter = number / Tile::kWarpsDown * Tile::kBands * kFilterBand;
};

// One thread's part in fetching a tile's slabs.
template <class Tile>
class SlabLoader {
 public:
  __device__ __forceinline__ SlabLoader(const Arguments& arguments, int first_pixel, int first_filter)
      : a_(arguments),
        filters_(a_.filters.weights<std::byte>().get() + first_filter * kUnitBytes),
        filter_bytes_((a_.filters.layout.padded_filters - first_filter) * kUnitBytes),
        first_channel_(a_.bundle_filters.divide(first_filter).quotient * a_.filters.layout.bundle_channels +
                       (threadIdx.x & ((1 << a_.runs_log2) - 1)) * kChannelRun) {
#pragma unroll
    for (int i = 0; i < kPixelPasses; ++i) {
      const int row = i * kRowsPerPass + threadIdx.x / kRunsPerRow, pixel = first_pixel + row - Tile::kShares;
      const bool exists = row < Tile::kInputRows && pixel >= 0 && pixel < a_.pixels;
      const Position at = a_.raster.locate(exists ? pixel : 0);
      const int y = a_.window.y.source(at.y, 0), x = Tile::kShares ? at.x : a_.window.x.source(at.x, 0);
      corners_[i] = {(at.image * a_.input.shape.h + y) * a_.input.shape.w + x, exists ? y : INT_MIN / 2, x};
    }
  }

  // Nothing happens past the last slab. That is no branch, so the copies can mingle with the arithmetic.
  __device__ __forceinline__ void start(int slab, std::uint32_t stage) {
    start_pixels(slab, stage);
    start_filters(slab, stage);
    if (!Tile::kAsync) prefetch_filters(slab + kSlabsAhead);
  }

  __device__ __forceinline__ void land() {
    if constexpr (!Tile::kAsync) {
#pragma unroll
      for (int i = 0; i < kCopies; ++i) copies_[i].land(i < kPixelPasses ? channels_ : kChannelRun);
    }
  }

 private:
  static constexpr int kRunsPerRow = Tile::kRowBytes / 16, kRowsPerPass = Tile::kThreads / kRunsPerRow;
  static constexpr int kPassBytes = 16 * Tile::kThreads, kSteps = Tile::kUnits * Tile::kTaps;
  static constexpr int kPixelPasses = Tile::kPixels / kRowsPerPass, kTapPasses = Tile::kTapBytes / kPassBytes;
  static constexpr int kCopies = kPixelPasses + kSteps * kTapPasses, kSlabsAhead = 3;

  struct Corner {
    int pixel, y, x;
  };

  __device__ __forceinline__ void start_pixels(int slab, std::uint32_t stage) {
    const Shape& shape = a_.input.shape;
    const auto [block, unit] =
        a_.units_per_block.divide((slab * kRunsPerRow + threadIdx.x % kRunsPerRow) >> a_.runs_log2);
    const auto [u, v] = a_.units_per_row.divide(unit);
    const int down = u * a_.window.y.dilation, across = v * a_.window.x.dilation;
    const int channel = first_channel_ + block * kUnitChannels;
    channels_ = block < a_.filters.layout.channel_blocks ? max(0, min(shape.c - channel, kChannelRun)) : 0;
    const std::uint16_t* const origin = a_.input.pixel<std::uint16_t>(down * shape.w + across) + channel;
    const std::uint32_t target = stage + swizzle(16 * threadIdx.x, Tile::kRowBytes);
#pragma unroll
    for (int i = 0; i < kPixelPasses; ++i) {
      const Corner& corner = corners_[i];
      const bool inside = static_cast<unsigned>(corner.y + down) < shape.h &&
                          (Tile::kShares || static_cast<unsigned>(corner.x + across) < shape.w);
      copies_[i].start(target + i * kPassBytes, origin + std::int64_t{corner.pixel} * a_.input.stride,
                       inside ? channels_ : 0, slab < a_.slabs);
    }
  }

  // They were packed as shared memory holds them.
  __device__ __forceinline__ void start_filters(int slab, std::uint32_t stage) {
#pragma unroll
    for (int i = 0; i < kSteps * kTapPasses; ++i) {
      const int step = slab * kSteps + i / kTapPasses,
                offset = i % kTapPasses * kPassBytes + 16 * threadIdx.x;
      // Only a slab of several units can reach beyond the last step.
      const bool exists = (i < Tile::kTaps * kTapPasses || step < a_.steps) && offset < filter_bytes_;
      copies_[kPixelPasses + i].start(stage + Tile::kFirstFilterByte + i * kPassBytes + 16 * threadIdx.x,
                                      filters_at(step) + offset, exists ? kChannelRun : 0, slab < a_.slabs);
    }
  }

  // Registers carry only one slab, which is too few to hide the latency of memory.
  __device__ __forceinline__ void prefetch_filters(int slab) const {
    constexpr int kPieceBytes = 64, kPiecesPerStep = Tile::kTapBytes / kPieceBytes;
#pragma unroll
    for (int first = 0; first < kSteps * kPiecesPerStep; first += Tile::kThreads) {
      const unsigned piece = first + threadIdx.x;
      const int step = slab * kSteps + piece / kPiecesPerStep, offset = piece % kPiecesPerStep * kPieceBytes;
      if (piece < kSteps * kPiecesPerStep && step < a_.steps && offset < filter_bytes_)
        prefetch_to_l2(filters_at(step) + offset);
    }
  }

  __device__ __forceinline__ const std::byte* filters_at(int step) const {
    return filters_ + std::int64_t{step} * (a_.filters.layout.padded_filters * kUnitBytes);
  }

  const Arguments& a_;
  const std::byte* filters_;  // The tile's, in the first step.
  int filter_bytes_;          // From there to the end of the step.
  int first_channel_;
  int channels_;  // That the thread's run has in the latest slab.
  Corner corners_[kPixelPasses];
  RunCopy<Tile::kAsync> copies_[kCopies];
};

// One warp's products. A round is 16 channels of one tap.
template <class T, class Tile>
class SlabMultiplier {
 public:
  using Sums = BandOf<SumOf<T>>[Tile::kStrips][Tile::kBands];

  __device__ __forceinline__ SlabMultiplier(const Arguments& a, const Part<Tile>& part, int first_pixel) {
    const int lane = threadIdx.x % 32, first_half = part.slice * kHalves;
#pragma unroll
    for (int m = 0; m < Tile::kStrips; ++m) {
      const int row = part.first_row + 16 * m + lane % 16;
      const int x = a.raster.width.divide(first_pixel + row).remainder;
#pragma unroll
      for (int tap = 0; tap < Tile::kTaps; ++tap) {
        const int offset =
            swizzle((row + tap) * Tile::kRowBytes + 32 * first_half + lane / 16 * 16, Tile::kRowBytes);
        const bool is_padding = Tile::kShares && (row >= Tile::kResults || (tap == 0 && x == 0) ||
                                                  (tap == 2 && x == a.input.shape.w - 1));
        pixels_[m][tap] = is_padding ? Tile::kInputRows * Tile::kRowBytes + offset % 128 : offset;
      }
    }
    const int filter = part.first_filter + lane / 16 * 8 + lane % 8;
    filters_ = Tile::kFirstFilterByte + first_half / 2 * Tile::kTaps * Tile::kTapBytes +
               swizzle(filter * kUnitBytes + first_half % 2 * 32 + lane / 8 % 2 * 16, kUnitBytes);
  }

  // `meanwhile` is called while the first operands are on their way.
  template <class Meanwhile>
  __device__ __forceinline__ void add(Sums& sums, std::uint32_t stage, const Meanwhile& meanwhile) const {
    Operands next = load(stage, 0);
    meanwhile();
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const Operands now = next;
      if (round + 1 < kRounds) next = load(stage, round + 1);
#pragma unroll
      for (int pair = 0; pair < 2 * Tile::kBands; ++pair) {
#pragma unroll
        for (int m = 0; m < Tile::kStrips; ++m) {
          auto* const own = sums[m][pair / 2].sums + pair % 2 * 8;
          multiply_add<T>(own, now.pixels[m], {now.filters[pair].x, now.filters[pair].y});
          multiply_add<T>(own + 4, now.pixels[m], {now.filters[pair].z, now.filters[pair].w});
        }
      }
    }
  }

 private:
  static constexpr int kHalves = 2 * Tile::kUnits / Tile::kSplit;  // Of units, for each warp.
  static constexpr int kRounds = kHalves * Tile::kTaps;

  struct Operands {
    uint4 pixels[Tile::kStrips], filters[2 * Tile::kBands];
  };

  __device__ __forceinline__ Operands load(std::uint32_t stage, int round) const {
    const int half = round / Tile::kTaps, tap = round % Tile::kTaps;
    Operands operands;
#pragma unroll
    for (int m = 0; m < Tile::kStrips; ++m) {
      operands.pixels[m] =
          load_matrices(Tile::kShares ? stage + (pixels_[m][tap] ^ 32 * half)
                                      : stage + (pixels_[0][0] ^ 32 * half) + 16 * m * Tile::kRowBytes);
    }
    const std::uint32_t filters =
        stage + (filters_ ^ half % 2 * 32) + (half / 2 * Tile::kTaps + tap) * Tile::kTapBytes;
#pragma unroll
    for (int pair = 0; pair < 2 * Tile::kBands; ++pair)
      operands.filters[pair] = load_matrices(filters + 16 * pair * kUnitBytes);
    return operands;
  }

  std::uint32_t pixels_[Tile::kStrips][Tile::kTaps], filters_;  // The lane's rows, from the start of a slab.
};

// cp.async.wait_group takes only a constant.
template <bool kAsync, int kLeast = 0>
__device__ __forceinline__ void wait_for_batches(int left_in_flight) {
  if constexpr (kLeast < kMaxWarpStages - 2) {
    if (left_in_flight > kLeast) return wait_for_batches<kAsync, kLeast + 1>(left_in_flight);
  }
  RunCopy<kAsync>::template wait_for_batches<kLeast>();
}

// The output pixels of a thread's two rows in a strip.
template <class Tile>
__device__ __forceinline__ int2 output_pixels(const Arguments& a, const Epilogue& epilogue, int first_pixel,
                                              int strip_row) {
  const auto pixel_of = [&](int row) {
    const int pixel = first_pixel + row;
    if (row >= Tile::kResults || pixel >= a.pixels) return -1;
    return epilogue.upsamples ? epilogue.pixel_at(a.raster.locate(pixel)) : pixel;
  };
  const int upper = strip_row + threadIdx.x % 32 / 4;
  return {pixel_of(upper), pixel_of(upper + 8)};
}

// Registers cannot be indexed, so this branches to one of several copies.
template <int kFirst = 0, class Sum, int kStrips, int kBands>
__device__ __forceinline__ void pick_strip(const BandOf<Sum> (&sums)[kStrips][kBands], int strip,
                                           Band (&picked)[kBands]) {
  if constexpr (kFirst + 1 < kStrips) {
    if (strip != kFirst) return pick_strip<kFirst + 1>(sums, strip, picked);
  }
#pragma unroll
  for (int i = 0; i < 16 * kBands; ++i) {
    const auto sum = static_cast<float>(sums[kFirst][i / 16].sums[i % 16]);
    // Volatile, so that the branches do not become selections.
    asm volatile("mov.b32 %0, %1;" : "=f"(picked[i / 16].sums[i % 16]) : "f"(sum));
  }
}

// The warps of a part add up their sums through shared memory, and share out its strips.
template <class Tile, class Sum, class Finish>
__device__ __forceinline__ void finish_split(const BandOf<Sum> (&sums)[Tile::kStrips][Tile::kBands],
                                             const Part<Tile>& part, Quad<Sum>* memory,
                                             const Finish& finish) {
  constexpr int kStripQuads = 4 * Tile::kBands, kPartQuads = Tile::kStrips * kStripQuads;
  const auto quad = [&](int slice, int index) -> Quad<Sum>& {
    return memory[((slice * Tile::kParts + part.number) * kPartQuads + index) * 32 + threadIdx.x % 32];
  };
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kPartQuads; ++i) {
    const Sum* const own = sums[i / kStripQuads][i % kStripQuads / 4].sums + i % 4 * 4;
    quad(part.slice, i) = {own[0], own[1], own[2], own[3]};
  }
  __syncthreads();
#pragma unroll 1
  for (int m = part.slice; m < Tile::kStrips; m += Tile::kSplit) {
    BandOf<Sum> total[Tile::kBands] = {};
#pragma unroll
    for (int slice = 0; slice < Tile::kSplit; ++slice) {
#pragma unroll
      for (int i = 0; i < kStripQuads; ++i)
        Quad(quad(slice, m * kStripQuads + i)).add_to(total[i / 4].sums + i % 4 * 4);
    }
    finish(total, m);
  }
}

template <class Writer, class Tile>
__global__ __launch_bounds__(Tile::kThreads,
                             Tile::kBlocks) void warp_convolution(const __grid_constant__ Arguments a,
                                                                  const __grid_constant__
                                                                  typename Writer::Settings epilogue) {
  using T = typename Writer::Value;
  using Bands = BandOf<SumOf<T>>[Tile::kBands];
  if constexpr (kHasTensorCores<T> && (kHasAsyncCopies || !Tile::kAsync)) {
    extern __shared__ __align__(128) std::byte memory[];
    release_successors();
    const auto [pixel_tile, filter_tile] =
        a.filter_tiles.divide(a.runs_backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    const int first_pixel = pixel_tile * Tile::kResults;
    const Part<Tile> part;
    const int first_filter = filter_tile * Tile::kFilters + part.first_filter;
    const auto pixels_of = [&](int strip) {
      return output_pixels<Tile>(a, epilogue, first_pixel, part.first_row + 16 * strip);
    };

    SlabLoader<Tile> loader(a, first_pixel, filter_tile * Tile::kFilters);
    const int stages = Tile::kAsync ? a.stages : 2;
    const std::uint32_t ring = shared_address(memory), last_stage = ring + (stages - 1) * Tile::kSlabBytes;
    wait_for_predecessors();
#pragma unroll 1
    for (int slab = 0; slab < stages - 1; ++slab) {
      loader.start(slab, ring + slab * Tile::kSlabBytes);
      loader.land();
      RunCopy<Tile::kAsync>::end_batch();
    }

    Writer writer(epilogue);
    const SlabMultiplier<T, Tile> multiplier(a, part, first_pixel);
    Bands sums[Tile::kStrips];
#pragma unroll
    for (int m = 0; m < Tile::kStrips; ++m) {
      const int upper = first_pixel + part.first_row + 16 * m + threadIdx.x % 32 / 4;
      writer.start(sums[m], a.filters, {a.raster.locate(upper), a.raster.locate(upper + 8)}, first_filter,
                   part.slice == 0);
    }
#pragma unroll 1
    for (int m = part.slice; m < Tile::kStrips && epilogue.residual.data; m += Tile::kSplit)
      writer.template prefetch_residual<Tile::kBands>(pixels_of(m), first_filter);

    std::uint32_t stage = ring, spent = last_stage;
#pragma unroll 1
    for (int slab = 0; slab < a.slabs; ++slab) {
      wait_for_batches<Tile::kAsync>(stages - 2);
      __syncthreads();
      multiplier.add(sums, stage, [&] {
        loader.start(slab + stages - 1, spent);
        RunCopy<Tile::kAsync>::end_batch();
      });
      loader.land();
      spent = stage;
      stage = stage == last_stage ? ring : stage + Tile::kSlabBytes;
    }

    const auto finish = [&](auto& bands, int strip) { writer.finish(bands, pixels_of(strip), first_filter); };
    if constexpr (Tile::kSplit > 1) {
      finish_split(sums, part, reinterpret_cast<Quad<SumOf<T>>*>(memory), finish);
    } else {
      // Unrolled, the strips' code would overflow the instruction cache.
#pragma unroll 1
      for (int m = 0; m < Tile::kStrips; ++m) {
        Band strip[Tile::kBands];
        pick_strip(sums, m, strip);
        finish(strip, m);
      }
    }
  }
}

template <template <class, int> class Writer, class T, int kIndex = 0>
auto kernel_of(int shape, bool staged) -> void (*)(Arguments, typename Writer<T, 1>::Settings) {
  if constexpr (kIndex + 1 < kWarpShapes.size()) {
    if (shape != kIndex) return kernel_of<Writer, T, kIndex + 1>(shape, staged);
  }
  constexpr WarpShape kShape = kWarpShapes[kIndex];
  using Own = Writer<T, kShape.warp_filters / kFilterBand>;
  // The cards that lack cp.async lack bf16 too.
  if constexpr (kShape.offers(true) && !std::is_same_v<T, Bfloat>) {
    if (staged) return warp_convolution<Own, Tile<kIndex, false>>;
  }
  if constexpr (kShape.offers(false)) {
    if (!staged) return warp_convolution<Own, Tile<kIndex, true>>;
  }
  throw std::logic_error("a tactic without a kernel");
}

// `Writer<T, kBands>` starts and finishes the sums. See EpilogueWriter.
template <template <class, int> class Writer, class T>
Launch launch(const ConvolutionTask& task, const Tactic& tactic, const PackedFilters& filters,
              const DeviceProperties& device) {
  const WarpPlan plan(task, tactic, device);
  const int units_per_row = tactic.sharing == Sharing::kRow ? 1 : task.window.x.size;
  const Arguments arguments{task.fetched_input(),
                            task.window,
                            filters,
                            Raster(task.result_shape().size()),
                            task.runs_backwards,
                            static_cast<int>(task.result_shape().pixels()),
                            plan.slabs,
                            plan.stages,
                            filters.layout.steps(),
                            filters.layout.taps_per_step > 1 ? 1 : 2,
                            Divisor(plan.filter_tiles),
                            Divisor(filters.layout.bundle_filters),
                            Divisor(task.window.y.size * units_per_row),
                            Divisor(units_per_row)};
  const Grid grid{.blocks = static_cast<unsigned>(plan.pixel_tiles * plan.filter_tiles),
                  .threads = 32u * tactic.warps,
                  .shared_bytes = plan.shared_bytes,
                  .starts_early = true};
  return Launch(kernel_of<Writer, T>(plan.shape, tactic.stages_in_registers), grid, arguments,
                typename Writer<T, 1>::Settings(task));
}

}  // namespace duskdet::cuda::warps
