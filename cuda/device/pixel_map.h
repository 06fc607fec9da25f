// Describes a tensor to Hopper's tensor memory accelerator, for copies in im2col mode.
#pragma once

#include <cuda.h>

#include "device/context.h"
#include "device/pointer.h"
#include "graph/ops.h"

namespace duskdet::cuda {

inline constexpr int kMaxPatchPixels = 1024, kSwizzleAlignment = 1024;

bool can_map(const Axis& axis);

// A copy takes `depth` channels of `pixels` consecutive places of the window, of which an image has
// `positions`. It lays them down as swizzled rows. What lies outside the tensor arrives as zeros.
CUtensorMap map_pixels(const Tensor& tensor, const Window& window, Size positions, int depth, int pixels,
                       const DeviceProperties& device);

}  // namespace duskdet::cuda
