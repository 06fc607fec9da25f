// Kernels that compute each run or value of a tensor on its own, by a functor that is given as a struct.
#pragma once

#include "device/overflow.cuh"
#include "ops/ops.h"

namespace duskdet::cuda {

inline constexpr int kMapThreads = 256;

struct MapTarget {
  Tensor output;
  Raster raster;
  Divisor per_pixel;
  DevicePointer<int> overflow;
};

// `functor.run<T>(position, channel)` gives a Run.
template <class T, class Functor>
__global__ __launch_bounds__(kMapThreads) void map_runs_kernel(const __grid_constant__ MapTarget target,
                                                               const __grid_constant__ Functor functor) {
  release_successors();
  const auto [pixel, run] = target.per_pixel.divide(blockIdx.x * kMapThreads + threadIdx.x);
  const Position at = target.raster.locate(pixel);
  const int channel = run * kChannelRun;
  wait_for_predecessors();
  if (at.image >= target.output.shape.n) return;
  Run result = functor.template run<T>(at, channel);
  if (target.output.shape.c % kChannelRun != 0) keep_first(result, target.output.shape.c - channel);
  store_run(target.output.pixel<T>(pixel) + channel, result);
  OverflowWatch<T> watch;
  watch.see(pack_run<Half>(result));
  watch.report(target.overflow);
}

// `functor.value<T>(position, channel)` gives a T.
template <class T, class Functor>
__global__ __launch_bounds__(kMapThreads) void map_values_kernel(const __grid_constant__ MapTarget target,
                                                                 const __grid_constant__ Functor functor) {
  release_successors();
  const auto [pixel, channel] = target.per_pixel.divide(blockIdx.x * kMapThreads + threadIdx.x);
  const Position at = target.raster.locate(pixel);
  wait_for_predecessors();
  if (at.image < target.output.shape.n)
    target.output.pixel<T>(pixel)[channel] = functor.template value<T>(at, channel);
}

inline Grid grid_for(std::int64_t threads) {
  return {.blocks = static_cast<unsigned>(ceil_div<std::int64_t>(threads, kMapThreads)),
          .threads = kMapThreads,
          .starts_early = true};
}

template <class T, class Functor>
Launch map_runs_as(const Operands& operands, const Functor& functor) {
  const Shape shape = operands.output.shape;
  const int runs = ceil_div(shape.c, kChannelRun);
  const MapTarget target{operands.output, Raster(shape.size()), Divisor(runs), operands.overflow};
  return Launch(map_runs_kernel<T, Functor>, grid_for(shape.pixels() * runs), target, functor);
}

template <class Functor>
Launch map_runs(const Operands& operands, const Functor& functor) {
  return with_element_type(operands.output.type,
                           [&]<class T>(T) { return map_runs_as<T>(operands, functor); });
}

// For ops that may be given quantised bytes, and then only select among them.
template <class Functor>
Launch select_runs(const Operands& operands, const Functor& functor) {
  return with_stored_type(operands.output.type,
                          [&]<class T>(T) { return map_runs_as<T>(operands, functor); });
}

template <class Functor>
Launch map_values(const Operands& operands, const Functor& functor) {
  const Shape shape = operands.output.shape;
  const MapTarget target{operands.output, Raster(shape.size()), Divisor(shape.c)};
  return with_element_type(operands.output.type, [&]<class T>(T) {
    return Launch(map_values_kernel<T, Functor>, grid_for(shape.values()), target, functor);
  });
}

template <class T>
__device__ __forceinline__ Run run_at(const Tensor& tensor, Position at, int channel) {
  return load_run(tensor.pixel<T>(at.image, at.y, at.x) + channel);
}

// The value at `index` of an image, counting in channel, row, column order.
template <class T>
__device__ __forceinline__ T& at_planar_index(const Tensor& tensor, int image, int index) {
  const int plane = tensor.shape.h * tensor.shape.w;
  return tensor.pixel<T>(image * plane + index % plane)[index / plane];
}

}  // namespace duskdet::cuda
