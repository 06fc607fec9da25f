#pragma once

#include <cstddef>
#include <memory>
#include <vector>

namespace duskdet::cpu {

// Uninitialised floats that start on a cache line, in huge pages if they are many. A vector load that starts
// at any of them stays inside the allocation. Throws OutOfMemory.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::size_t count);

  float* data() const { return data_.get(); }
  std::size_t size() const { return size_; }

 private:
  struct Free {
    std::size_t bytes;

    void operator()(float* data) const noexcept;
  };

  std::unique_ptr<float, Free> data_;
  std::size_t size_ = 0;
};

// Empties `values` and hands their pages back to the system.
void release(std::vector<float>& values);

}  // namespace duskdet::cpu
