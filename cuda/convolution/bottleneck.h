// A 1x1 expansion, a depthwise convolution and a 1x1 projection in one 16-bit kernel. The wide tensors
// between them never leave the multiprocessor.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "convolution/task.h"
#include "device/launch.h"
#include "graph/graph.h"

namespace duskdet::cuda {

struct Bottleneck {
  std::optional<Convolution> expansion;
  Convolution depthwise, projection;
  int channels = 0;  // Of the input.
};

bool suits_expansion(const Convolution& op, int channels);
bool suits_bottleneck_middle(const Convolution& op, int channels);
bool suits_projection(const Convolution& op);

// The kernel goes through the wide channels in slabs of 16.
inline constexpr int kSlabChannels = 16, kMaxExpandedSlabs = 4;

// A packed bottleneck begins with the projection's bias, in whole bands. Then each slab has a record of
// items, and an item is 16 bytes for each lane of a warp, just as its registers want them.
struct SlabRecord {
  static constexpr int kExpansionBias = 0, kDepthwiseBias = 1, kFirstTaps = 2;  // An item has four taps.

  int first_expansion, expansion_items;    // An item for each slab of the input.
  int first_projection, projection_items;  // An item for each half band.

  explicit SlabRecord(const Bottleneck& ops);
  DUSKDET_PORTABLE int items() const { return first_projection + projection_items; }
};

std::vector<std::uint32_t> pack_bottleneck(const Bottleneck& ops, const ParameterValues& values,
                                           ElementType type);

// `projection` is the task of the last convolution alone. The kernel starts early.
Launch convolve_bottleneck(const Bottleneck& ops, const Tensor& input, const ConvolutionTask& projection,
                           DevicePointer<const std::uint32_t> packed, const DeviceProperties& device);

}  // namespace duskdet::cuda
