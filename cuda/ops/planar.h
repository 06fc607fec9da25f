// Between a program's tensors and the NCHW floats that callers use.
#pragma once

#include "device/launch.h"
#include "device/pointer.h"

namespace duskdet::cuda {

Launch import_planar(DevicePointer<const float> nchw, const Tensor& target);
Launch export_planar(const Tensor& source, DevicePointer<float> nchw);

}  // namespace duskdet::cuda
