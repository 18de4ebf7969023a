#include <tracefold/core/support/pages.h>

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <new>

namespace tracefold {
namespace {

constexpr size_t kHugePage = size_t{2} << 20U;

size_t page_size() { return sysconf(_SC_PAGESIZE); }
size_t page_for(size_t size) { return size >= kLeastHugeBlock ? kHugePage : page_size(); }
size_t in_whole_pages(size_t size) {
  return ((std::max<size_t>(size, 1) - 1) / page_for(size) * page_for(size)) + page_for(size);
}

}  // namespace

void* map_pages(size_t size) {
  // The system aligns to small pages only, so this maps more, and gives both ends back.
  const size_t whole = in_whole_pages(size);
  const size_t mapped = whole + page_for(size) - page_size();
  void* first = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (first == MAP_FAILED) throw std::bad_alloc();
  void* start = first;
  size_t left = mapped;
  std::align(page_for(size), whole, start, left);
  if (left < mapped) munmap(first, mapped - left);
  if (left > whole) munmap(static_cast<std::byte*>(start) + whole, left - whole);
  if (size >= kLeastHugeBlock) prefer_huge_pages(start, whole);
  return start;
}

void unmap_pages(void* start, size_t size) { munmap(start, in_whole_pages(size)); }

void prefer_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] size_t size) {
#ifdef MADV_HUGEPAGE
  if (std::align(kHugePage, kHugePage, start, size) != nullptr)
    madvise(start, size / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

void discard_pages(void* start, size_t size) {
  if (std::align(page_size(), page_size(), start, size) != nullptr)
    madvise(start, size / page_size() * page_size(), MADV_DONTNEED);
}

void trim_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace tracefold
