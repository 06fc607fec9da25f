// Addresses and tensors in a GPU's memory.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include "core/device_pointer.h"
#include "core/tensor.h"

namespace duskdet::cuda {

// For NVIDIA's C interfaces, which take device addresses as void*.
template <class T>
void* opaque(DevicePointer<T> pointer) {
  return reinterpret_cast<void*>(pointer.address());
}

// Kernels move channels in runs of this many. A tensor's first channel and its stride are multiples of it.
inline constexpr int kChannelRun = 8;

// The stride of a network's input, if it has no more channels and only the stem kernel reads it.
inline constexpr int kStemChannels = 4;

// The channels from `shape.c` up to the next whole run may be overwritten, and hold anything.
using Tensor = TensorView<DevicePointer<std::byte>>;

}  // namespace duskdet::cuda
