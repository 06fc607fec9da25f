#include "core/os/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "core/portable.h"

namespace duskdet {
namespace {

// The number that follows `label` in a file, if there is one.
std::optional<std::size_t> read_number(const char* path, std::string_view label = {}) {
  std::ifstream file(path);
  for (std::string word; !label.empty() && file >> word && word != label;) continue;
  std::size_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

}  // namespace

std::size_t available_memory() {
  constexpr std::size_t kUnlimited = std::numeric_limits<std::size_t>::max();
  // Where the system does not say, a quarter of the memory is taken to be free.
  const auto assumed = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) / 4 * sysconf(_SC_PAGESIZE));
  const std::size_t limit = read_number("/sys/fs/cgroup/memory.max").value_or(kUnlimited);
  const std::size_t used = read_number("/sys/fs/cgroup/memory.stat", "anon").value_or(0);
  return std::min(read_number("/proc/meminfo", "MemAvailable:").value_or(assumed >> 10) << 10,
                  limit - std::min(used, limit));
}

void* allocate_aligned(std::size_t bytes, std::size_t alignment) {
  return std::aligned_alloc(alignment, bytes);
}

void free_aligned(void* data) noexcept { std::free(data); }

void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  madvise(data, bytes, MADV_HUGEPAGE);
#endif
}

void return_pages(const void* data, std::size_t bytes) noexcept {
  const auto page = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  const std::uintptr_t begin = round_up(address, page), end = (address + bytes) / page * page;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_DONTNEED);
}

}  // namespace duskdet
