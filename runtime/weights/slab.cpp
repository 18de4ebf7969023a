#include <tracefold/runtime/weights/slab.h>

#include <tracefold/core/support/forks.h>

#include <algorithm>

namespace tracefold::runtime {

std::shared_ptr<std::byte> Slab::take(size_t bytes) {
  constexpr size_t kSmallestChunk = size_t{256} << 10U;
  constexpr size_t kLargestChunk = size_t{64} << 20U;
  constexpr size_t kMostBytesAhead = size_t{128} << 10U;
  const ForkSafeLock lock(mutex_);
  bytes = aligned(bytes);
  const size_t ahead = std::min(bytes, kMostBytesAhead);
  if (chunk_ == nullptr || used_ + bytes + ahead > chunk_->size()) {
    const size_t grown = chunk_ == nullptr ? kSmallestChunk : std::min(8 * chunk_->size(), kLargestChunk);
    chunk_ = std::make_shared<Pages>(std::max(bytes + ahead, grown));
    used_ = 0;
  }
  // A prefetch from a page that was never touched walks the page tables each time.
  std::fill_n(chunk_->data() + used_ + bytes, ahead, std::byte());
  taken_ += bytes;
  return {chunk_, chunk_->data() + std::exchange(used_, used_ + bytes)};
}

size_t Slab::taken_bytes() const {
  const ForkSafeLock lock(mutex_);
  return taken_;
}

}  // namespace tracefold::runtime
