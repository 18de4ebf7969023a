#include <tracefold/core/support/pool.h>

#include <sys/mman.h>

#include <new>

namespace tracefold {
namespace {

constexpr size_t kHugePage = size_t{2} << 20U;

std::align_val_t alignment_of(size_t bytes) {
  return std::align_val_t{bytes >= kHugePage ? kHugePage : alignof(std::max_align_t)};
}

}  // namespace

void* allocate_chunk(size_t bytes) {
  void* chunk = ::operator new(bytes, alignment_of(bytes));
#ifdef MADV_HUGEPAGE
  if (bytes >= kHugePage) madvise(chunk, bytes, MADV_HUGEPAGE);
#endif
  return chunk;
}

void free_chunk(void* chunk, size_t bytes) { ::operator delete(chunk, alignment_of(bytes)); }

}  // namespace tracefold
