#include <tracefold/runtime/weights/slab.h>

#include <algorithm>

namespace tracefold::runtime {

void* Slab::take(size_t bytes) {
  constexpr size_t kSmallestChunk = size_t{256} << 10U;
  constexpr size_t kLargestChunk = size_t{64} << 20U;
  bytes = aligned(bytes);
  if (chunks_.empty() || used_ + bytes > chunks_.back().size()) {
    const size_t grown = chunks_.empty() ? kSmallestChunk : std::min(8 * chunks_.back().size(), kLargestChunk);
    chunks_.emplace_back(std::max(bytes, grown));
    used_ = 0;
  }
  used_ += bytes;
  taken_ += bytes;
  return chunks_.back().data() + used_ - bytes;
}

}  // namespace tracefold::runtime
