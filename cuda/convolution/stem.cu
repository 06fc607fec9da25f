// A network's first convolution. A pixel's channels are one 8-byte load, which is just what a thread gives to
// an mma.sync. So the window goes from the image straight to the tensor cores, and the filters stay in
// registers. A max pool that follows is taken before the activation, from four products for each strip.
#include <algorithm>

#include "convolution/algorithms.h"
#include "convolution/quantized_epilogue.cuh"
#include "device/mma.cuh"

namespace duskdet::cuda {
namespace {

constexpr int kThreads = 128, kSteps = kStemTaps / 4;

// On a multiprocessor, as far as the registers go.
template <int kCells>
constexpr int kBlocks = kCells > 1 ? 4 : 5;

struct Arguments {
  Tensor input;
  Window window;  // With a pool, its strides are those from one pooled pixel to the next.
  PackedFilters filters;
  Raster raster;
  int strips;       // Of 16 pixels.
  Divisor columns;  // Of the window.
};

// What one thread reads for a strip: one tap in four, of two pixels.
struct Gathered {
  int2 pixels;
  uint2 taps[kSteps][2];
};

// A tap beyond the window has weights of zero, so it may read any pixel.
__device__ __forceinline__ int2 tap_of(const Arguments& a, int step) {
  const auto [u, v] = a.columns.divide(min(step * 4 + threadIdx.x % 4, a.window.taps() - 1));
  return {a.window.x.source(0, v), a.window.y.source(0, u)};
}

__device__ __forceinline__ Gathered gather_at_edge(const Arguments& a, const Epilogue& epilogue, int strip,
                                                   int2 shift) {
  const Shape& shape = a.input.shape;
  Gathered gathered;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const Position at = a.raster.locate(strip * 16 + half * 8 + threadIdx.x % 32 / 4);
    (half ? gathered.pixels.y : gathered.pixels.x) = epilogue.pixel_at(at);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const int2 tap = tap_of(a, step);
      const unsigned y = at.y * a.window.y.stride + shift.y + tap.y,
                     x = at.x * a.window.x.stride + shift.x + tap.x;
      const bool inside = at.image < shape.n && y < shape.h && x < shape.w;
      gathered.taps[step][half] =
          inside ? *reinterpret_cast<const uint2*>(a.input.pixel<Half>(at.image, y, x)) : uint2{};
    }
  }
  return gathered;
}

// Most strips lie within one row, with all their windows inside the map. Then each of a thread's taps is a
// fixed number of bytes from the strip's own place.
__device__ __forceinline__ Gathered gather(const Arguments& a, const Epilogue& epilogue,
                                           const int (&tap_bytes)[kSteps], int strip, int cell) {
  const Shape& shape = a.input.shape;
  const Axis &y = a.window.y, &x = a.window.x;
  const Position at = a.raster.locate(strip * 16);
  const int2 shift{cell % 2 * x.stride / 2, cell / 2 * y.stride / 2};
  if (epilogue.upsamples || at.image >= shape.n || y.source(at.y, 0) < 0 || x.source(at.x, 0) < 0 ||
      y.source(at.y, y.size - 1) + shift.y >= shape.h ||
      x.source(at.x + 15, x.size - 1) + shift.x >= shape.w || at.x + 15 >= epilogue.size.width) {
    return gather_at_edge(a, epilogue, strip, shift);
  }
  const int upper = strip * 16 + threadIdx.x % 32 / 4;
  Gathered gathered{{upper, upper + 8}};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const auto* place = reinterpret_cast<const std::byte*>(
        a.input.pixel<Half>(at.image, at.y * y.stride + shift.y, (at.x + 8 * half) * x.stride + shift.x));
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
      gathered.taps[step][half] = *reinterpret_cast<const uint2*>(place + tap_bytes[step]);
  }
  return gathered;
}

// A pixel of the output takes the largest of `kCells` results.
template <class Writer, int kCells>
__global__ __launch_bounds__(kThreads,
                             kBlocks<kCells>) void stem_convolution(const __grid_constant__ Arguments a,
                                                                    const __grid_constant__
                                                                    typename Writer::Settings epilogue) {
  using T = typename Writer::Value;
  if constexpr (kHasTensorCores<T>) {
    release_successors();
    const int lane = threadIdx.x % 32, first_filter = blockIdx.y * kFilterBand;
    Band bias;
    bias.fill(a.filters, first_filter);
    const uint4 channels = keep_first(uint4{~0u, ~0u}, a.input.shape.c);
    uint2 weights[kSteps][4];
    int tap_bytes[kSteps];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int block = 0; block < 4; ++block) {
        const int row = step * a.filters.layout.padded_filters + first_filter + block * 8;
        weights[step][block] = a.filters.weights<uint2>()[row * 4 + lane];
      }
      const int2 tap = tap_of(a, step);
      tap_bytes[step] = (tap.y * a.input.shape.w + tap.x + lane / 4 * a.window.x.stride) * a.input.stride * 2;
    }

    wait_for_predecessors();
    Writer writer(epilogue);
    const int warps = gridDim.x * kThreads / 32;
    // Through the shuffle, the compiler learns that a warp's lanes agree.
    int strip = __shfl_sync(~0u, (blockIdx.x * kThreads + threadIdx.x) / 32, 0);
    for (Gathered next = gather(a, epilogue, tap_bytes, strip, 0); strip < a.strips; strip += warps) {
      const int2 pixels = next.pixels;
      Band largest[1];
#pragma unroll
      for (int cell = 0; cell < kCells; ++cell) {
        Band band = bias;
#pragma unroll
        for (int step = 0; step < kSteps; ++step) {
          const auto [upper, lower] = next.taps[step];
          const uint4 window{upper.x & channels.x, lower.x & channels.x, upper.y & channels.y,
                             lower.y & channels.y};
#pragma unroll
          for (int block = 0; block < 4; ++block)
            multiply_add<T>(band.sums + 4 * block, window, weights[step][block]);
        }
        next = gather(a, epilogue, tap_bytes, cell + 1 < kCells ? strip : strip + warps, (cell + 1) % kCells);
#pragma unroll
        for (int i = 0; i < 16; ++i)
          largest[0].sums[i] = cell == 0 ? band.sums[i] : fmaxf(largest[0].sums[i], band.sums[i]);
      }
      writer.finish_alone(largest, pixels, first_filter);
    }
  }
}

template <class Writer, int kCells>
Launch launch_stem(const ConvolutionTask& task, const PackedFilters& filters,
                   const DeviceProperties& device) {
  const Shape shape = task.result_shape();
  const int strips = static_cast<int>(ceil_div<std::int64_t>(shape.pixels(), 16));
  const int bands = filters.layout.padded_filters / kFilterBand;
  const int blocks =
      std::min(ceil_div(strips, kThreads / 32), ceil_div(kBlocks<kCells> * device.multiprocessors, bands));
  const Grid grid{.blocks = dim3(blocks, bands), .threads = kThreads, .starts_early = true};
  Window window = task.window;
  if (task.pools) window.y.stride *= 2, window.x.stride *= 2;
  const Arguments arguments{task.input,           window, filters,
                            Raster(shape.size()), strips, Divisor(window.x.size)};
  return Launch(stem_convolution<Writer, kCells>, grid, arguments, typename Writer::Settings(task));
}

}  // namespace

Launch convolve_stem(const ConvolutionTask& task, const PackedFilters& filters,
                     const DeviceProperties& device) {
  const auto launch = [&]<class Writer>(std::type_identity<Writer>) {
    return (task.pools ? launch_stem<Writer, 4> : launch_stem<Writer, 1>)(task, filters, device);
  };
  if (task.writes_bytes()) return launch(std::type_identity<MixedWriter>());
  return with_16_bit_type(task.type(),
                          [&]<class T>(T) { return launch(std::type_identity<EpilogueWriter<T>>()); });
}

}  // namespace duskdet::cuda
