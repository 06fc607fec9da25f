#include "device/launch.h"

#include <algorithm>

namespace duskdet::cuda {
namespace {

cudaFuncAttributes attributes_of(const void* kernel) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "load a kernel");
  return attributes;
}

int max_shared_bytes(const void* kernel) {
  int gpu = 0, bytes = 0;
  check(cudaGetDevice(&gpu), "find the current GPU");
  check(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, gpu),
        "read the GPU's properties");
  return bytes - static_cast<int>(attributes_of(kernel).sharedSizeBytes);
}

cudaLaunchAttributeValue cluster_of(const Grid& grid) {
  cudaLaunchAttributeValue value{};
  value.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
  return value;
}

}  // namespace

// The limit belongs to the kernel, not to one launch, so it is raised all the way: a lower one could undercut
// another thread's launch.
void Launch::allow_shared_memory() const {
  constexpr int kDefaultSharedBytes = 32 << 10;
  if (grid_.shared_bytes <= kDefaultSharedBytes) return;
  check(cudaFuncSetAttribute(kernel_, cudaFuncAttributeMaxDynamicSharedMemorySize, max_shared_bytes(kernel_)),
        "give a kernel its shared memory");
  // Kernels can overlap on a multiprocessor only if they agree on its division into cache and shared memory.
  check(cudaFuncSetAttribute(kernel_, cudaFuncAttributePreferredSharedMemoryCarveout,
                             cudaSharedmemCarveoutMaxShared),
        "give a kernel its shared memory");
}

Launch Launch::inflated(double factor) const {
  Launch launch = *this;
  if (factor > 1) {
    launch.grid_.shared_bytes =
        std::min(static_cast<int>(grid_.shared_bytes * factor), max_shared_bytes(kernel_));
    launch.allow_shared_memory();
  }
  return launch;
}

bool Launch::can_start_early() const {
  return grid_.starts_early && attributes_of(kernel_).ptxVersion >= kHopper;
}

void Launch::enqueue(cudaStream_t stream) const {
  cudaLaunchAttribute cluster{.id = cudaLaunchAttributeClusterDimension, .val = cluster_of(grid_)};
  const cudaLaunchConfig_t config{grid_.blocks, grid_.threads, static_cast<std::size_t>(grid_.shared_bytes),
                                  stream,       &cluster,      grid_.cluster > 1 ? 1u : 0u};
  check(cudaLaunchKernelExC(&config, kernel_, const_cast<void**>(arguments_.data())), "launch a kernel");
}

cudaGraphNode_t Launch::add_to(cudaGraph_t graph) const {
  const cudaKernelNodeParams parameters{const_cast<void*>(kernel_), grid_.blocks, grid_.threads,
                                        static_cast<unsigned>(grid_.shared_bytes),
                                        const_cast<void**>(arguments_.data())};
  cudaGraphNode_t node = nullptr;
  check(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &parameters), "add a kernel to a CUDA graph");
  if (grid_.cluster > 1) {
    const cudaLaunchAttributeValue cluster = cluster_of(grid_);
    check(cudaGraphKernelNodeSetAttribute(node, cudaLaunchAttributeClusterDimension, &cluster),
          "give a kernel its clusters");
  }
  return node;
}

}  // namespace duskdet::cuda
