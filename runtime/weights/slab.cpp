#include <tracefold/runtime/weights/slab.h>

#include <tracefold/core/support/forks.h>

#include <algorithm>

namespace tracefold::runtime {

std::shared_ptr<std::byte> Slab::take(size_t bytes) {
  constexpr size_t kSmallestChunk = size_t{256} << 10U;
  constexpr size_t kLargestChunk = size_t{64} << 20U;
  constexpr size_t kBytesAhead = size_t{128} << 10U;  // A slice of the widest panels.
  const ForkSafeLock lock(mutex_);
  bytes = aligned(bytes);
  if (chunk_ == nullptr || used_ + bytes + kBytesAhead > chunk_->size()) {
    const size_t grown = chunk_ == nullptr ? kSmallestChunk : std::min(8 * chunk_->size(), kLargestChunk);
    chunk_ = std::make_shared<Pages>(std::max(bytes + kBytesAhead, grown));
    used_ = 0;
  }
  // A prefetch from a page that was never touched walks the page tables each time, which can take longer than all
  // the arithmetic. Those ahead of the last run are touched already.
  const size_t untouched = used_ > 0 ? std::min(bytes, kBytesAhead) : kBytesAhead;
  std::fill_n(chunk_->data() + used_ + bytes + kBytesAhead - untouched, untouched, std::byte());
  taken_ += bytes;
  return {chunk_, chunk_->data() + std::exchange(used_, used_ + bytes)};
}

size_t Slab::taken_bytes() const {
  const ForkSafeLock lock(mutex_);
  return taken_;
}

}  // namespace tracefold::runtime
