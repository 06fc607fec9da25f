// The loops that run the portable training kernels on a GPU. See training/kernels/view.h.
#pragma once

#include <algorithm>

#include "device/values.cuh"
#include "training/kernels/view.h"
#include "training/recorder.h"

namespace duskdet::cuda {

inline constexpr int kBlockThreads = 256;

// A light kernel works on this many pixels at once in each thread, which keeps enough loads in flight to fill
// the memory bus, and reads each channel's constants only once.
inline constexpr int kLightPixels = 4;

// Left to itself the compiler saves registers by issuing those loads one after another.
constexpr int min_blocks(int packs_in_flight) { return packs_in_flight > 1 ? 2 : 4; }

__device__ __forceinline__ void begin_kernel() {
  wait_for_predecessors();
  release_successors();
}

__device__ __forceinline__ training::Coord coord_at(const Raster& raster, int pixel, int channel) {
  const Position position = raster.locate(pixel);
  return {pixel, position.image, position.y, position.x, channel};
}

// Along x, threads and blocks take packs. Along y, threads take pixels.
__device__ __forceinline__ int own_pack_channel() { return (blockIdx.y * blockDim.x + threadIdx.x) * kPack; }

template <int kPixels, class T, class Kernel>
__global__ void __launch_bounds__(kBlockThreads, min_blocks(kPixels))
    fill_packs_kernel(training::View<T> target, bool accumulate, Raster raster, Kernel kernel) {
  begin_kernel();
  const int c = own_pack_channel();
  const unsigned first = blockIdx.x * blockDim.y * kPixels + threadIdx.y;
  const auto last = static_cast<unsigned>(target.shape.pixels() - 1);
  if (c >= target.shape.c || first > last) return;
  Pack packs[kPixels];
#pragma unroll
  for (int i = 0; i < kPixels; ++i) packs[i] = kernel(coord_at(raster, min(first + i * blockDim.y, last), c));
  if (accumulate) {
#pragma unroll
    for (int i = 0; i < kPixels; ++i) {
      const unsigned pixel = first + i * blockDim.y;
      packs[i] = packs[i] + target.pack(pixel <= last ? pixel : first, c);
    }
  }
#pragma unroll
  for (int i = 0; i < kPixels; ++i) {
    const Pack& pack = packs[i];
    const Run run{{pack[0], pack[1], pack[2], pack[3], pack[4], pack[5], pack[6], pack[7]}};
    if (first + i * blockDim.y <= last) store_run(target.at(first + i * blockDim.y, c), run);
  }
}

template <class T, class Kernel>
__global__ void __launch_bounds__(kBlockThreads)
    fill_values_kernel(training::View<T> target, bool accumulate, Raster raster, Divisor channels,
                       Kernel kernel) {
  begin_kernel();
  const unsigned index = blockIdx.x * kBlockThreads + threadIdx.x;
  if (index >= target.shape.values()) return;
  const auto [pixel, c] = channels.divide(index);
  training::put(target.at(pixel, c), kernel(coord_at(raster, pixel, c)), accumulate);
}

template <class Kernel>
__global__ void __launch_bounds__(kBlockThreads) for_each_kernel(std::int64_t count, Kernel kernel) {
  begin_kernel();
  const std::int64_t index = std::int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
  if (index < count) kernel(index);
}

// The sums of each block: [segment][sum][channel][block along x].
struct PartialSums {
  DevicePointer<float> data;
  int sums, channels, parts;

  __device__ __forceinline__ float* of(int segment, int sum, int channel) const {
    return data.get() + ((std::int64_t{segment} * sums + sum) * channels + channel) * parts;
  }
};

template <int kSums, int kPixels, class Term>
__global__ void __launch_bounds__(kBlockThreads, min_blocks(kPixels* kSums))
    sum_parts_kernel(unsigned pixels, Raster raster, PartialSums partial, Term term) {
  __shared__ Pack shared[kBlockThreads];
  begin_kernel();
  const int c = own_pack_channel();
  Pack sums[kSums] = {};
  if (c < partial.channels) {
    const unsigned step = gridDim.x * blockDim.y, end = (blockIdx.z + 1) * pixels;
    unsigned pixel = blockIdx.z * pixels + blockIdx.x * blockDim.y + threadIdx.y;
    for (; kPixels > 1 && pixel + (kPixels - 1) * step < end; pixel += kPixels * step) {
#pragma unroll
      for (int i = 0; i < kPixels; ++i) term(coord_at(raster, pixel + i * step, c), sums);
    }
#pragma unroll 1
    for (; pixel < end; pixel += step) term(coord_at(raster, pixel, c), sums);
  }
  const int thread = threadIdx.y * blockDim.x + threadIdx.x, width = blockDim.x * kPack;
  const int channel = blockIdx.y * width + thread;
#pragma unroll
  for (int i = 0; i < kSums; ++i) {
    shared[thread] = sums[i];
    __syncthreads();
    if (thread < width && channel < partial.channels) {
      float total = 0;
#pragma unroll 4
      for (int row = 0; row < blockDim.y; ++row)
        total += shared[row * blockDim.x + thread / kPack][thread % kPack];
      partial.of(blockIdx.z, i, channel)[blockIdx.x] = total;
    }
    __syncthreads();
  }
}

// One warp for each channel of each segment.
template <int kSums, class Finish>
__global__ void __launch_bounds__(kBlockThreads) finish_sums_kernel(PartialSums partial, Finish finish) {
  begin_kernel();
  const int channel = blockIdx.x * blockDim.y + threadIdx.y;
  if (channel >= partial.channels) return;
  float own[kSums] = {};
#pragma unroll 8
  for (int part = threadIdx.x; part < partial.parts; part += 32) {
#pragma unroll
    for (int i = 0; i < kSums; ++i) own[i] += partial.of(blockIdx.y, i, channel)[part];
  }
  double totals[kSums];
#pragma unroll
  for (int i = 0; i < kSums; ++i) {
    for (int distance = 16; distance > 0; distance /= 2) own[i] += __shfl_xor_sync(~0u, own[i], distance);
    totals[i] = own[i];
  }
  if (threadIdx.x == 0) finish(blockIdx.y, channel, totals);
}

template <class T>
class Launcher : public Recorder {
 public:
  using Value = T;

  explicit Launcher(const Recorder& recorder) : Recorder(recorder) {}

  template <bool kIsLight = false, class Kernel>
  void fill_packs(training::View<T> target, bool accumulate, Kernel kernel) {
    constexpr int kPixels = kIsLight ? kLightPixels : 1;
    Grid grid = over_packs(target.shape.c);
    grid.blocks.x = blocks_for(target.shape.pixels(), grid.threads.y * kPixels);
    add(Launch(fill_packs_kernel<kPixels, T, Kernel>, grid, target, accumulate, Raster(target.shape.size()),
               kernel));
  }

  template <class Kernel>
  void fill_values(training::View<T> target, bool accumulate, Kernel kernel) {
    add(Launch(fill_values_kernel<T, Kernel>, over_indices(target.shape.values()), target, accumulate,
               Raster(target.shape.size()), Divisor(target.shape.c), kernel));
  }

  template <class Kernel>
  void for_each(std::int64_t count, Kernel kernel) {
    if (count > 0) add(Launch(for_each_kernel<Kernel>, over_indices(count), count, kernel));
  }

  template <class Kernel>
  void prepare(std::int64_t count, Kernel kernel) {
    add_to_packing(Launch(for_each_kernel<Kernel>, over_indices(count), count, kernel));
  }

  template <int kSums, bool kIsLight = false, class Term, class Finish>
  void sum(Shape shape, training::SumOver over, Term term, Finish finish) {
    constexpr int kPixels = kIsLight ? kLightPixels : 1;
    // Whole waves, whether one, two, three or six fit at once.
    constexpr unsigned kBlocksPerMultiprocessor = 6;
    const unsigned segments = over == training::SumOver::kImage ? shape.n : 1;
    const auto pixels = static_cast<unsigned>(shape.pixels() / segments);
    Grid grid = over_packs(shape.c);
    const unsigned ample =
        properties().multiprocessors * kBlocksPerMultiprocessor / (grid.blocks.y * segments);
    const int min_pixels = kIsLight ? 2 * kLightPixels : kSums > kLightPixels ? 2 : 1;  // For each thread.
    grid.blocks.x = std::clamp(ample, 1u, blocks_for(pixels, grid.threads.y * min_pixels));
    grid.blocks.z = segments;
    const std::size_t bytes = sizeof(float) * segments * kSums * shape.c * grid.blocks.x;
    const PartialSums partial{pointer_to<float>(scratch(training::ScratchUse::kSums, bytes)), kSums, shape.c,
                              static_cast<int>(grid.blocks.x)};
    add(Launch(sum_parts_kernel<kSums, kPixels, Term>, grid, pixels, Raster(shape.size()), partial, term));
    finish_sums<kSums>(partial, segments, finish);
  }

  // Gives `finish` each channel's sum of the results, and that of their squares.
  template <class Finish>
  bool convolve_and_sum(const Convolution& op, training::Address weights, training::Address bias,
                        training::Tensor input, training::Tensor output, Finish finish) {
    const std::optional<Moments> moments = convolve_for_moments(op, weights, bias, input, output);
    if (moments) finish_sums<2>({moments->data, 2, output.shape.c, moments->parts}, 1, finish);
    return moments.has_value();
  }

 private:
  template <int kSums, class Finish>
  void finish_sums(PartialSums partial, unsigned segments, Finish finish) {
    constexpr int kWarps = 4;
    add(Launch(finish_sums_kernel<kSums, Finish>,
               {.blocks = {blocks_for(partial.channels, kWarps), segments},
                .threads = {32, kWarps},
                .starts_early = true},
               partial, finish));
  }

  static unsigned blocks_for(std::int64_t count, std::int64_t each) {
    return static_cast<unsigned>(ceil_div(count, each));
  }

  static Grid over_indices(std::int64_t count) {
    return {.blocks = blocks_for(count, kBlockThreads), .threads = kBlockThreads, .starts_early = true};
  }

  static Grid over_packs(int channels) {
    const unsigned packs = blocks_for(channels, kPack), chunks = blocks_for(packs, 32),
                   width = blocks_for(packs, chunks);
    return {.blocks = {1, chunks}, .threads = {width, kBlockThreads / width}, .starts_early = true};
  }
};

}  // namespace duskdet::cuda
