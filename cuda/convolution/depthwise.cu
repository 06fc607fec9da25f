// Depthwise convolution. A thread takes one run of channels, for one pixel or a strip of them.
#include "convolution/algorithms.h"
#include "convolution/epilogue.cuh"

namespace duskdet::cuda {
namespace {

constexpr int kThreads = 128, kLongStrip = 4;

struct Arguments {
  Tensor input;
  Window window;
  PackedFilters filters;
  Epilogue epilogue;
  Divisor runs;
  Raster strips;
};

template <class T>
__device__ __forceinline__ Run load_or_zeros(const Tensor& input, int image, int y, int x, int channel) {
  const bool inside = y >= 0 && y < input.shape.h && x >= 0 && x < input.shape.w;
  return inside ? load_run(input.pixel<T>(image, y, x) + channel) : Run{};
}

__device__ __forceinline__ void accumulate(Run& sums, const Run& values, const Run& weights) {
#pragma unroll
  for (int i = 0; i < kChannelRun; ++i) sums[i] = fmaf(values[i], weights[i], sums[i]);
}

// With kColumns, the window's rows have that many adjacent taps and move by kStride, so that a strip's pixels
// share their loads. With 0, the window is any.
template <class T, int kStrip, int kColumns, int kStride>
__global__ __launch_bounds__(kThreads) void depthwise_convolution(const __grid_constant__ Arguments a) {
  release_successors();
  const auto [strip, run] = a.runs.divide(blockIdx.x * kThreads + threadIdx.x);
  const int channel = run * kChannelRun;
  Position at = a.strips.locate(strip);
  at.x *= kStrip;
  const auto weights = [&](int u, int v) {
    return load_run(
        &a.filters.weights<float>()[(u * a.window.x.size + v) * a.filters.layout.padded_filters + channel]);
  };
  Run sums[kStrip];
#pragma unroll
  for (Run& sum : sums) sum = load_run(&a.filters.bias()[channel]);

  wait_for_predecessors();
  if (at.image >= a.input.shape.n) return;
  for (int u = 0; u < a.window.y.size; ++u) {
    const int y = a.window.y.source(at.y, u);
    if constexpr (kColumns > 0) {
      Run row[(kStrip - 1) * kStride + kColumns];
#pragma unroll
      for (int i = 0; i < std::ssize(row); ++i) {
        row[i] = load_or_zeros<T>(a.input, at.image, y, a.window.x.source(at.x, 0) + i, channel);
      }
#pragma unroll
      for (int v = 0; v < kColumns; ++v) {
        const Run tap = weights(u, v);
#pragma unroll
        for (int i = 0; i < kStrip; ++i) accumulate(sums[i], row[i * kStride + v], tap);
      }
    } else {
#pragma unroll 3
      for (int v = 0; v < a.window.x.size; ++v) {
        accumulate(sums[0], load_or_zeros<T>(a.input, at.image, y, a.window.x.source(at.x, v), channel),
                   weights(u, v));
      }
    }
  }

  EpilogueWriter<T> writer(a.epilogue);
#pragma unroll
  for (int i = 0; i < kStrip; ++i) {
    keep_first(sums[i], a.epilogue.filters - channel);
    writer.finish(sums[i], a.epilogue.pixel_at({at.image, at.y, at.x + i}), channel);
  }
}

bool has_strip_kernel(const ConvolutionTask& task) {
  const Axis& x = task.window.x;
  return is_16_bit_float(task.type()) && x.dilation == 1 && x.stride <= 2 && (x.size == 3 || x.size == 5);
}

}  // namespace

std::vector<Tactic> depthwise_tactics(const ConvolutionTask& task, const DeviceProperties& device) {
  const Tactic single{Algorithm::kDepthwise, 1}, strip{Algorithm::kDepthwise, kLongStrip};
  if (!has_strip_kernel(task)) return {single};
  const std::int64_t threads = task.result_shape().values() / (kChannelRun * kLongStrip);
  return threads >= device.multiprocessors * kThreads ? std::vector{strip, single}
                                                      : std::vector{single, strip};
}

Launch convolve_depthwise(const ConvolutionTask& task, const Tactic& tactic, const PackedFilters& filters) {
  Shape strips = task.result_shape();
  strips.w = ceil_div(strips.w, tactic.tile_pixels);
  strips.c = ceil_div(strips.c, kChannelRun);
  const Arguments arguments{task.input,     task.window,       filters,
                            Epilogue(task), Divisor(strips.c), Raster(strips.size())};
  const Grid grid{.blocks = static_cast<unsigned>(ceil_div<std::int64_t>(strips.values(), kThreads)),
                  .threads = kThreads,
                  .starts_early = true};
  if (tactic.tile_pixels == 1) {
    return with_element_type(
        task.type(), [&]<class T>(T) { return Launch(depthwise_convolution<T, 1, 0, 0>, grid, arguments); });
  }
  return with_16_bit_type(task.type(), [&]<class T>(T) {
    constexpr void (*kKernels[2][2])(Arguments) = {
        {depthwise_convolution<T, kLongStrip, 3, 1>, depthwise_convolution<T, kLongStrip, 3, 2>},
        {depthwise_convolution<T, kLongStrip, 5, 1>, depthwise_convolution<T, kLongStrip, 5, 2>}};
    return Launch(kKernels[task.window.x.size == 5][task.window.x.stride - 1], grid, arguments);
  });
}

}  // namespace duskdet::cuda
