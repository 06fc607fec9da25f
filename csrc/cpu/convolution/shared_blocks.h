#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "cpu/program/workspace.h"

namespace duskdet::cpu {

// With fewer, the pieces of a block are shared out too.
inline constexpr int kMinBlocksPerThread = 4;

// Calls compute(block, piece, thread, scratch) for each piece of each block. Before a thread's first piece of
// a block, prepare(block, thread, scratch) brings that block into its scratch.
template <class Prepare, class Compute>
void share_blocks(Workspace& workspace, std::int64_t blocks, int pieces, std::size_t scratch_floats,
                  const Prepare& prepare, const Compute& compute) {
  struct alignas(128) Prepared {
    std::int64_t block = -1;
  };
  std::vector<Prepared> prepared(workspace.threads());
  // Threads that share a block must each prepare it, so they do that only if blocks are few.
  const int parts = blocks < kMinBlocksPerThread * workspace.threads() ? pieces : 1;
  workspace.for_each(blocks * parts, scratch_floats, [&](std::int64_t task, int thread, float* scratch) {
    const std::int64_t block = task / parts;
    if (std::exchange(prepared[thread].block, block) != block) prepare(block, thread, scratch);
    for (int piece = static_cast<int>(task % parts); piece < pieces; piece += parts)
      compute(block, piece, thread, scratch);
  });
}

}  // namespace duskdet::cpu
