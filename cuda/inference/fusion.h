// The groups of nodes that the GPU has one kernel for.
#pragma once

#include <vector>

#include "device/features.h"
#include "passes/group.h"

namespace duskdet::cuda {

enum class Fusion {
  kNone,
  kHorizontal,           // Two 1x1 convolutions of one input, as one product.
  kConvolutionUpsample,  // A convolution, and the upsampling that is its only reader.
  kStemPool,             // The first convolution, and the 2x2 max pool that is its only reader.
  kFollowed,             // A convolution, and one or two 1x1 convolutions of its results.
  kBottleneck,           // An optional expansion, a depthwise convolution and a projection.
  kSpp,                  // Max pools of one input.
};
using KernelGroup = Group<Fusion>;

// Whether the node is a convolution of the network's input that the stem kernel runs.
bool is_stem(const Schedule& schedule, const Node& node);

// In an order in which they can run. Without `fuse_convolutions`, each convolution is a group of its own.
std::vector<KernelGroup> group_for_gpu(const Schedule& schedule, const DeviceProperties& device,
                                       Features features, bool fuse_convolutions);

}  // namespace duskdet::cuda
