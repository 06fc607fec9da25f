#include "ops/planar.h"

#include "ops/map.cuh"

namespace duskdet::cuda {
namespace {

struct ImportFunctor {
  DevicePointer<const float> nchw;
  Shape shape;

  template <class T>
  __device__ T value(Position at, int channel) const {
    return nchw[((at.image * shape.c + channel) * shape.h + at.y) * shape.w + at.x];
  }
};

template <class T>
__global__ void export_values(Tensor source, DevicePointer<float> nchw) {
  const std::int64_t index = std::int64_t{blockIdx.x} * kMapThreads + threadIdx.x;
  wait_for_predecessors();
  if (index >= source.shape.values()) return;
  const int per_image = source.shape.c * source.shape.h * source.shape.w,
            within_batch = static_cast<int>(index);
  nchw[index] = at_planar_index<T>(source, within_batch / per_image, within_batch % per_image);
}

}  // namespace

Launch import_planar(DevicePointer<const float> nchw, const Tensor& target) {
  return map_values({.output = target}, ImportFunctor{nchw, target.shape});
}

Launch export_planar(const Tensor& source, DevicePointer<float> nchw) {
  return with_element_type(source.type, [&]<class T>(T) {
    return Launch(export_values<T>, grid_for(source.shape.values()), source, nchw);
  });
}

}  // namespace duskdet::cuda
