// Lays out all of a program's tensors in one block of memory, reusing the space of those that are dead.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "passes/alias.h"

namespace duskdet {

inline constexpr std::size_t kArenaAlignment = 256;

// A buffer that is in use from step `first` to step `last`, both included.
struct Lifetime {
  std::size_t bytes = 0;
  int first = 0, last = 0;
};

struct ArenaPlan {
  std::vector<std::size_t> offsets;  // In bytes.
  std::size_t bytes = 0;
};

// Gives each buffer an offset such that no two overlap in both time and space.
ArenaPlan pack_buffers(std::span<const Lifetime> buffers);

// What one kernel touches. A back end that fuses several nodes into a kernel leaves out the values between
// them, which then take no memory.
struct Access {
  std::vector<ValueId> reads, writes;
};

// The offset of each value's first channel. The input and the outputs stay valid throughout.
ArenaPlan plan_arena(const Schedule& schedule, std::span<const Placement> placements,
                     std::span<const Access> steps);

}  // namespace duskdet
