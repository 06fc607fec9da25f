// A kernel launch as a value, which can be queued on a stream or placed in a graph.
#pragma once

#include <memory>
#include <tuple>
#include <type_traits>
#include <vector>

#include "device/context.h"

namespace duskdet::cuda {

struct Grid {
  dim3 blocks, threads;
  int shared_bytes = 0;
  int cluster = 1;  // Blocks along x that form a cluster.

  // The kernel calls `wait_for_predecessors` before it touches what they do, so it may start before they end.
  bool starts_early = false;
};

class Launch {
 public:
  template <class... Parameters>
  Launch(void (*kernel)(Parameters...), Grid grid, std::type_identity_t<Parameters>... arguments)
      : kernel_(reinterpret_cast<const void*>(kernel)), grid_(grid) {
    static_assert((!std::is_pointer_v<Parameters> && ...),
                  "a kernel takes DevicePointers, never raw pointers");
    const auto stored = std::make_shared<std::tuple<Parameters...>>(arguments...);
    std::apply([&](auto&... each) { arguments_ = {&each...}; }, *stored);
    storage_ = stored;
    allow_shared_memory();
  }

  const Grid& grid() const { return grid_; }

  // With `factor` times the shared memory, as far as the card has it. See DeviceProperties::shared_inflation.
  Launch inflated(double factor) const;

  // Whether the card runs a form of the kernel that really waits for its predecessors.
  bool can_start_early() const;

  void enqueue(cudaStream_t stream) const;
  cudaGraphNode_t add_to(cudaGraph_t graph) const;

 private:
  void allow_shared_memory() const;

  const void* kernel_;
  Grid grid_;
  std::shared_ptr<void> storage_;
  std::vector<void*> arguments_;
};

}  // namespace duskdet::cuda
