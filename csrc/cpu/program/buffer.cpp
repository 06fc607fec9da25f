#include "cpu/program/buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>

#include "core/errors.h"
#include "core/portable.h"

namespace duskdet::cpu {
namespace {

constexpr std::size_t kCacheLine = 64, kHugePage = 2 << 20;

// The allocator may keep what is freed, and so leave it in the process's size.
void return_pages(const void* data, std::size_t bytes) {
  const auto page = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  const std::uintptr_t begin = round_up(address, page), end = (address + bytes) / page * page;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_DONTNEED);
}

}  // namespace

Buffer::Buffer(std::size_t count) : size_(count) {
  const std::size_t bytes = count * sizeof(float) + kCacheLine;
  const bool huge = bytes >= kHugePage / 2;
  const std::size_t alignment = huge ? kHugePage : kCacheLine, padded = round_up(bytes, alignment);
  data_ = {static_cast<float*>(std::aligned_alloc(alignment, padded)), Free{padded}};
  if (!data_) {
    throw OutOfMemory(text("there is no room for another ", bytes >> 20,
                           " MB of memory. Use a smaller batch, input size or model."));
  }
#ifdef MADV_HUGEPAGE
  if (huge) madvise(data(), padded, MADV_HUGEPAGE);  // Only a hint, so it may fail.
#endif
}

void Buffer::Free::operator()(float* data) const noexcept {
  return_pages(data, bytes);
  std::free(data);
}

void release(std::vector<float>& values) {
  return_pages(values.data(), values.size() * sizeof(float));
  std::vector<float>().swap(values);
}

}  // namespace duskdet::cpu
