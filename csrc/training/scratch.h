#pragma once

#include <algorithm>
#include <vector>

#include "training/device.h"

namespace duskdet::training {

enum class ScratchUse { kWeights, kResult, kSums, kDeferredSums, kPackedWeights };

// Memory whose contents do not outlast one run of a program, and that all programs of a device therefore
// share.
class Scratch {
 public:
  explicit Scratch(Device& device) : device_(device) {}

  // When a larger block replaces this one, it stays alive in the `held` of the programs that use it. There
  // are as many blocks of packed weights as `number` asks for.
  Address take(ScratchUse use, std::size_t bytes, std::vector<Memory>& held, std::size_t number = 0) {
    const std::size_t index = static_cast<std::size_t>(use) + number;
    blocks_.resize(std::max(blocks_.size(), index + 1));
    Memory& block = blocks_[index];
    if (bytes > block.bytes) block = device_.allocate(std::max(bytes, 2 * block.bytes));
    return held.emplace_back(block).address;
  }

 private:
  Device& device_;
  std::vector<Memory> blocks_;
};

}  // namespace duskdet::training
