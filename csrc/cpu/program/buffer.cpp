#include "cpu/program/buffer.h"

#include "core/errors.h"
#include "core/os/memory.h"
#include "core/portable.h"

namespace duskdet::cpu {
namespace {

constexpr std::size_t kCacheLine = 64, kHugePage = 2 << 20;

}  // namespace

Buffer::Buffer(std::size_t count) : size_(count) {
  const std::size_t bytes = count * sizeof(float) + kCacheLine;
  const bool huge = bytes >= kHugePage / 2;
  const std::size_t alignment = huge ? kHugePage : kCacheLine, padded = round_up(bytes, alignment);
  data_ = {static_cast<float*>(allocate_aligned(padded, alignment)), Free{padded}};
  if (!data_) {
    throw OutOfMemory(text("there is no room for another ", bytes >> 20,
                           " MB of memory. Use a smaller batch, input size or model."));
  }
  if (huge) prefer_huge_pages(data(), padded);
}

void Buffer::Free::operator()(float* data) const noexcept {
  return_pages(data, bytes);
  free_aligned(data);
}

void release(std::vector<float>& values) {
  return_pages(values.data(), values.size() * sizeof(float));
  std::vector<float>().swap(values);
}

}  // namespace duskdet::cpu
