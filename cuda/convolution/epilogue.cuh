// From a convolution's sums to its output tensor.
#pragma once

#include "convolution/activation.cuh"
#include "convolution/filters.h"
#include "convolution/task.h"
#include "device/mma.cuh"
#include "device/overflow.cuh"

namespace duskdet::cuda {

struct Epilogue {
  static constexpr bool kIsFollowed = false;

  Tensor output, second_output, residual;
  Size size;  // Of the result, before upsampling.
  int filters;
  FusedActivation fused;
  float final_slope;
  bool upsamples;
  DevicePointer<int> overflow;

  Epilogue() = default;
  explicit Epilogue(const ConvolutionTask& task)
      : output(task.output),
        second_output(task.second_output),
        residual(task.residual),
        size(task.result_shape().size()),
        filters(task.filters()),
        fused(fused_activation(task.activation).value()),
        final_slope(fused_activation(task.final_activation).value().slope),
        upsamples(task.upsamples),
        overflow(task.overflow) {}

  // Whether a writer's `start` looks at the positions of the thread's pixels.
  bool needs_positions() const { return false; }

  // The output pixel that a result goes to; -1 for one that lies outside.
  __device__ __forceinline__ int pixel_at(Position at) const {
    if (at.image >= output.shape.n || at.y >= size.height || at.x >= size.width) return -1;
    return ((at.image * size.height + at.y) * output.shape.w + at.x) << upsamples;
  }
};

// A thread's share of 16 pixels by one band of filters, as the tensor cores hold it: four blocks of 8
// columns, and in each a pair for the thread's upper pixel and a pair for its lower one.
template <class Sum>
struct BandOf {
  Sum sums[16];

  // Where the thread's run of filters begins within a band.
  __device__ __forceinline__ static int own_run() { return threadIdx.x % 4 * kChannelRun; }

  // Starts the sums at the bias, or at zero.
  __device__ __forceinline__ void fill(const PackedFilters& filters, int first_filter,
                                       bool with_bias = true) {
    const bool load = with_bias && first_filter < filters.layout.padded_filters;
    const Run bias = load ? load_run(&filters.bias()[first_filter + own_run()]) : Run{};
#pragma unroll
    for (int i = 0; i < 16; ++i) sums[i] = bias[i / 4 * 2 + i % 2];
  }

  __device__ __forceinline__ Run run(int half) const {
    Run run;
#pragma unroll
    for (int i = 0; i < kChannelRun; ++i) run[i] = sums[i / 2 * 4 + half * 2 + i % 2];
    return run;
  }
};
using Band = BandOf<float>;

// Four of a band's sums, as they travel through shared memory.
template <class Sum>
struct alignas(16) Quad {
  Sum x, y, z, w;

  __device__ __forceinline__ void add_to(Sum* sums) const {
    sums[0] += x, sums[1] += y, sums[2] += z, sums[3] += w;
  }
};

// Calls store(copy) for the three further places of an upsampled result.
template <class T, class Store>
__device__ __forceinline__ void for_each_upsampled_copy(const Tensor& output, T* first, const Store& store) {
  T* below = first + std::int64_t{output.shape.w} * output.stride;
  store(first + output.stride);
  store(below);
  store(below + output.stride);
}

// Each run becomes max(x, slope x) of its sum x with `scale` times its residual.
template <int kRuns>
__device__ __forceinline__ void add_residuals(Run (&runs)[kRuns], const Run (&residuals)[kRuns], float slope,
                                              float scale = 1) {
#pragma unroll
  for (int i = 0; i < kRuns * kChannelRun; ++i) {
    float& x = runs[i % kRuns][i / kRuns];
    x = fmaf(residuals[i % kRuns][i / kRuns], scale, x);
  }
  if (slope == 1) return;
#pragma unroll
  for (Run& run : runs) {
#pragma unroll
    for (float& x : run.values) x = fmaxf(x, slope * x);
  }
}

// Starts and finishes a thread's sums. A pixel is one that `pixel_at` gave. The tensor-core kernels take any
// writer with these types, `start`, `prefetch_residual` and `finish`.
template <class T>
class EpilogueWriter {
 public:
  using Value = T;
  using Settings = Epilogue;

  __device__ __forceinline__ explicit EpilogueWriter(const Epilogue& epilogue) : e_(epilogue) {}
  __device__ __forceinline__ ~EpilogueWriter() { watch_.report(e_.overflow); }

  // Of the parties that share a tile's channels, the first one's sums start at the bias.
  template <int kBands>
  __device__ __forceinline__ void start(Band (&bands)[kBands], const PackedFilters& filters,
                                        const Position (&)[2], int first_filter, bool is_first) const {
#pragma unroll
    for (int b = 0; b < kBands; ++b) bands[b].fill(filters, first_filter + b * kFilterBand, is_first);
  }

  __device__ __forceinline__ void finish(Run sums, int pixel, int filter) {
    if (pixel < 0 || filter >= e_.filters) return;
    activate<T>(e_.fused, sums.values);
    if (e_.residual.data) {
      Run residual = load_run(e_.residual.pixel<T>(pixel) + filter);
      keep_first(residual, e_.filters - filter);
      Run runs[] = {sums};
      add_residuals(runs, {residual}, e_.final_slope);
      sums = runs[0];
    }
    if constexpr (std::is_same_v<T, Half>) watch_.see(pack_run<T>(sums));
    const bool in_second = filter >= e_.output.shape.c;
    T* target = in_second ? e_.second_output.pixel<T>(pixel) + (filter - e_.output.shape.c)
                          : e_.output.pixel<T>(pixel) + filter;
    store_run(target, sums);
    if (e_.upsamples) for_each_upsampled_copy(e_.output, target, [&](T* copy) { store_run(copy, sums); });
  }

  // Brings the residual of `kBands` bands as far as the L2 cache.
  template <int kBands>
  __device__ __forceinline__ void prefetch_residual(int2 pixels, int first_filter) const {
    if (!e_.residual.data) return;
#pragma unroll
    for (int i = 0; i < kBands; ++i) {
      const int pixel = threadIdx.x % 2 ? pixels.y : pixels.x;
      const int filter = first_filter + i * kFilterBand + threadIdx.x % 4 / 2 * 16;
      if (pixel < 0 || filter >= e_.filters) return;
      prefetch_to_l2(e_.residual.pixel<T>(pixel) + filter);
    }
  }

  // For consecutive bands of the thread's two pixels.
  template <int kBands>
  __device__ __forceinline__ void finish(Band (&bands)[kBands], int2 pixels, int first_filter) {
    if (e_.residual.data) return finish_with_residual(bands, pixels, first_filter);
    finish_alone(bands, pixels, first_filter);
  }

  // The same for a task without a residual.
  template <int kBands>
  __device__ __forceinline__ void finish_alone(Band (&bands)[kBands], int2 pixels, int first_filter) {
#pragma unroll
    for (int b = 0; b < kBands; ++b) {
      const int band_filter = first_filter + b * kFilterBand;
      if (band_filter >= e_.filters) break;
      activate<T>(e_.fused, bands[b].sums);
      const bool in_second = band_filter >= e_.output.shape.c,
                 wanted = band_filter + Band::own_run() < e_.filters;
      const Tensor& output = in_second ? e_.second_output : e_.output;
      const int channel = band_filter - (in_second ? e_.output.shape.c : 0) + Band::own_run();
      const uint4 packed[] = {pack_run<T>(bands[b].run(0)), pack_run<T>(bands[b].run(1))};
      T* const targets[] = {output.pixel<T>(pixels.x) + channel, output.pixel<T>(pixels.y) + channel};
      const bool stores[] = {wanted && pixels.x >= 0, wanted && pixels.y >= 0};
      watch_and_store(stores[0], targets[0], packed[0]);
      watch_and_store(stores[1], targets[1], packed[1]);
      if (!e_.upsamples) continue;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        for_each_upsampled_copy(e_.output, targets[half],
                                [&](T* copy) { store_if(stores[half], copy, packed[half]); });
      }
    }
  }

  // For a tile of all the filters, whose results go on to another product. They are stored if there is an
  // output.
  template <int kBands>
  __device__ __forceinline__ void finish_into(uint4 (&results)[kBands][2], Band (&bands)[kBands],
                                              int2 pixels) {
    const auto residual_of = [&](int b, int half) {
      const int pixel = half ? pixels.y : pixels.x;
      const T* source = e_.residual.pixel<T>(pixel) + b * kFilterBand + Band::own_run();
      return e_.residual.data && pixel >= 0 ? *reinterpret_cast<const uint4*>(source) : uint4{};
    };
    uint4 residuals[2] = {residual_of(0, 0), residual_of(0, 1)};
#pragma unroll
    for (int b = 0; b < kBands; ++b) {
      activate<T>(e_.fused, bands[b].sums);
      Run runs[] = {bands[b].run(0), bands[b].run(1)};
      if (e_.residual.data)
        add_residuals(runs, {unpack_run<T>(residuals[0]), unpack_run<T>(residuals[1])}, e_.final_slope);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (b + 1 < kBands) residuals[half] = residual_of(b + 1, half);
        const uint4 packed = results[b][half] = pack_run<T>(runs[half]);
        const int pixel = half ? pixels.y : pixels.x;
        if (pixel >= 0) watch_.see(packed);
        store_if(pixel >= 0 && e_.output.data, e_.output.pixel<T>(pixel) + Band::own_run() + b * kFilterBand,
                 packed);
      }
    }
  }

 private:
  // The residual is fetched ever further ahead, into the registers that finished bands leave.
  template <int kBands>
  __device__ __forceinline__ void finish_with_residual(Band (&bands)[kBands], int2 pixels, int first_filter) {
    const int own_filter = first_filter + Band::own_run();
    uint4 residuals[kBands][2];
    const auto fetch = [&](int b) {
      if (b >= kBands) return;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int pixel = half ? pixels.y : pixels.x;
        const auto* source =
            reinterpret_cast<const uint4*>(e_.residual.pixel<T>(pixel) + own_filter + b * kFilterBand);
        residuals[b][half] = pixel >= 0 && own_filter + b * kFilterBand < e_.filters ? *source : uint4{};
      }
    };
    constexpr int kFirst = kBands <= 2 ? 2 : 1;
#pragma unroll
    for (int b = 0; b < kFirst; ++b) fetch(b);
#pragma unroll
    for (int b = 0; b < kBands; ++b) {
      const int filter = own_filter + b * kFilterBand;
      activate<T>(e_.fused, bands[b].sums);
      auto& [upper, lower] = residuals[b];
      if (e_.filters % kChannelRun != 0)
        upper = keep_first(upper, e_.filters - filter), lower = keep_first(lower, e_.filters - filter);
      Run runs[] = {bands[b].run(0), bands[b].run(1)};
      add_residuals(runs, {unpack_run<T>(upper), unpack_run<T>(lower)}, e_.final_slope);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int pixel = half ? pixels.y : pixels.x;
        watch_and_store(pixel >= 0 && filter < e_.filters,
                        e_.output.pixel<T>(pixel) + own_filter + b * kFilterBand, pack_run<T>(runs[half]));
        fetch(kFirst + 2 * b + half);
      }
    }
  }

  __device__ __forceinline__ void watch_and_store(bool wanted, T* target, uint4 packed) {
    if (wanted) watch_.see(packed);
    store_if(wanted, target, packed);
  }

  const Epilogue& e_;
  OverflowWatch<T> watch_;
};

// For kernels that tell a writer how many bands it is given.
template <class T, int>
using FloatWriter = EpilogueWriter<T>;

}  // namespace duskdet::cuda
