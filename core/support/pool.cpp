#include <tracefold/core/support/pool.h>

#include <tracefold/core/support/pages.h>

namespace tracefold {

void* allocate_chunk(size_t bytes) { return bytes >= kLeastHugeBlock ? map_pages(bytes) : ::operator new(bytes); }

void free_chunk(void* chunk, size_t bytes) {
  bytes >= kLeastHugeBlock ? unmap_pages(chunk, bytes) : ::operator delete(chunk);
}

}  // namespace tracefold
