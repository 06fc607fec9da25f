#include "core/os/memory.h"

#include <malloc.h>

namespace duskdet {

void* allocate_aligned(std::size_t bytes, std::size_t alignment) { return _aligned_malloc(bytes, alignment); }

void free_aligned(void* data) noexcept { _aligned_free(data); }

// Large pages need a privilege that users do not have.
void prefer_huge_pages(void*, std::size_t) {}

// The heap gives large blocks back as soon as they are freed.
void return_pages(const void*, std::size_t) noexcept {}

}  // namespace duskdet
