// Which steps must wait for which. The rest of a graph's branches run side by side.
#pragma once

#include <cstddef>
#include <vector>

namespace duskdet::cuda {

// Some channels of a buffer in the arena.
struct ChannelRange {
  int buffer = 0;
  std::size_t begin = 0, end = 0;  // Of the whole buffer, in bytes.
  int first_channel = 0, end_channel = 0;
};

struct Footprint {
  std::vector<ChannelRange> reads, writes;
};

// For each step, earlier steps to wait for, without those that the others imply. Steps that touch the same
// memory, one of them writing, keep their order.
std::vector<std::vector<int>> find_dependencies(const std::vector<Footprint>& steps);

}  // namespace duskdet::cuda
