// When the taps of a window's row can share one copy of the input.
#pragma once

#include "graph/ops.h"

namespace duskdet::cuda {

inline constexpr int kSharedTaps = 3;

// A tap's pixel is then the neighbour in memory of the next tap's.
inline bool can_share_rows(const Window& window) {
  const Axis& x = window.x;
  return x.size == kSharedTaps && x.stride == 1 && x.dilation == 1 && x.pad_before == 1 && x.pad_after == 1;
}

}  // namespace duskdet::cuda
