// Groups a schedule's nodes into the steps that the GPU has a kernel for.
#pragma once

#include <vector>

#include "core/precision.h"
#include "device/context.h"
#include "passes/arena.h"

namespace duskdet::cuda {

struct Group {
  enum class Kind {
    kSingle,
    kHorizontal,           // Two 1x1 convolutions of one input, as one product.
    kConvolutionUpsample,  // A convolution, and the upsampling that is its only reader.
    kBottleneck,           // An optional expansion, a depthwise convolution and a projection.
    kSpp,                  // Max pools of one input.
  };

  Kind kind = Kind::kSingle;
  std::vector<ValueId> nodes;
  Access access;
};

// In an order in which they can run. Without `fuse_convolutions`, each convolution is a step of its own.
std::vector<Group> group_ops(const Schedule& schedule, Precision precision, const DeviceProperties& device,
                             bool fuse_convolutions);

}  // namespace duskdet::cuda
