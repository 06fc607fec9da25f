// Host memory, as the system sees it.
#pragma once

#include <cstddef>

namespace duskdet {

// Null if there is no room. `bytes` is a multiple of `alignment`.
void* allocate_aligned(std::size_t bytes, std::size_t alignment);
void free_aligned(void* data) noexcept;

// A hint, which the system may ignore.
void prefer_huge_pages(void* data, std::size_t bytes);

// Takes the whole pages of a range out of the process's size; their content is lost. Call it before freeing,
// as the allocator may keep what is freed.
void return_pages(const void* data, std::size_t bytes) noexcept;

}  // namespace duskdet
