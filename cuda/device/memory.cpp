#include "device/memory.h"

#include "core/errors.h"

namespace duskdet::cuda {
namespace {

std::string allocating(std::size_t bytes, const char* what) {
  return text("allocate ", ceil_div<std::size_t>(bytes, 1 << 20), " MB of ", what);
}

}  // namespace

DeviceBuffer::DeviceBuffer(const Context& context, std::size_t bytes) : owner_(&context), bytes_(bytes) {
  if (bytes == 0) return;
  void* memory = nullptr;
  if (const cudaError_t status = cudaMalloc(&memory, bytes)) fail(status, allocating(bytes, "GPU memory"));
  memory_.reset(memory);
}

PinnedBuffer::PinnedBuffer(const Context& context, std::size_t bytes) : owner_(&context), bytes_(bytes) {
  if (bytes == 0) return;
  void* memory = nullptr;
  if (const cudaError_t status = cudaHostAlloc(&memory, bytes, cudaHostAllocMapped)) {
    fail(status, allocating(bytes, "page-locked memory"));
  }
  memory_.reset(memory);
  void* mapped = nullptr;
  check(cudaHostGetDevicePointer(&mapped, memory, 0), "map host memory for the GPU");
  mapped_ = DevicePointer<std::byte>::at(reinterpret_cast<std::uintptr_t>(mapped));
}

DevicePointer<std::byte> BumpAllocator::allocate(std::size_t bytes) {
  constexpr std::size_t kAlignment = 256, kPage = 2 << 20, kMaxBlock = 32 << 20;
  bytes = round_up(bytes, kAlignment);
  if (blocks_.empty() || offset_ + bytes > blocks_.back().bytes()) {
    const std::size_t block = std::max({bytes, kPage, std::min(used_bytes_, kMaxBlock)});
    blocks_.emplace_back(context_, round_up(block, kPage));
    offset_ = 0;
  }
  used_bytes_ += bytes;
  offset_ += bytes;
  return blocks_.back().in(context_) + static_cast<std::int64_t>(offset_ - bytes);
}

}  // namespace duskdet::cuda
