#include <tracefold/runtime/memory.h>

#include <malloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <new>

namespace tracefold::runtime {
namespace {

constexpr size_t kHugePage = size_t{2} << 20U;
constexpr size_t kSmallestChunk = size_t{256} << 10U;
constexpr size_t kLargestChunk = size_t{64} << 20U;

}  // namespace

Pages::Pages(size_t size) : size_(size) {
  const bool is_large = size >= kHugePage / 2;
  const size_t whole = is_large ? (size + kHugePage - 1) / kHugePage * kHugePage : size;
  size_t mapped = whole + (is_large ? kHugePage : kAlignment);
  void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  mapping_ = {start, Unmap{mapped}};
  data_ = static_cast<std::byte*>(std::align(is_large ? kHugePage : kAlignment, whole, start, mapped));
#ifdef MADV_HUGEPAGE
  if (is_large) madvise(data_, whole, MADV_HUGEPAGE);
#endif
}

void Pages::Unmap::operator()(void* start) const { munmap(start, size); }

void trim_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

float* Slab::take(size_t floats) {
  const size_t bytes = ((floats * sizeof(float)) + kAlignment - 1) / kAlignment * kAlignment;
  if (chunks_.empty() || used_ + bytes > chunks_.back().size()) {
    const size_t grown = chunks_.empty() ? kSmallestChunk : std::min(8 * chunks_.back().size(), kLargestChunk);
    chunks_.emplace_back(std::max(bytes, grown));
    used_ = 0;
  }
  used_ += bytes;
  taken_ += bytes;
  return reinterpret_cast<float*>(chunks_.back().data() + used_ - bytes);
}

}  // namespace tracefold::runtime
