#pragma once

namespace duskdet::cpu {

// Memory that a later call will need. A kernel asks for it bit by bit while it computes.
struct Prefetch {
  struct Line {
    Line() {}  // Leaves it unset, so that a list grows at no cost.
    const float* address;
  };

  const Line* lines = nullptr;
  int count = 0;
};

}  // namespace duskdet::cpu
