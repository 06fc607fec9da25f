#include "training/device.h"

#include <algorithm>

namespace duskdet::training {

Memory Device::allocate(std::size_t bytes) {
  Memory memory = acquire(bytes);
  held_bytes_ += bytes;
  peak_bytes_ = std::max(peak_bytes_, held_bytes_);
  memory.owner = {nullptr, [this, bytes, held = memory.owner](void*) { held_bytes_ -= bytes; }};
  return memory;
}

}  // namespace duskdet::training
