#pragma once

#include <cstddef>
#include <vector>

namespace tracefold {

/// A large block gets huge pages where the system has them, so that a walk over it misses the TLB less.
void* allocate_chunk(size_t bytes);
void free_chunk(void* chunk, size_t bytes);

/// Makes objects that never move, side by side in the order of their making, and destroys them all with itself.
template <class T>
class Pool {
 public:
  T& emplace_back() {
    constexpr size_t kFirstChunk = 4;
    if (chunks_.empty() || chunks_.back().size() == chunks_.back().capacity()) {
      chunks_.emplace_back().reserve((3 * size_) + kFirstChunk);
    }
    ++size_;
    return chunks_.back().emplace_back();
  }

  size_t size() const { return size_; }

 private:
  template <class U>
  struct Allocator {
    using value_type = U;
    U* allocate(size_t count) { return static_cast<U*>(allocate_chunk(count * sizeof(U))); }
    void deallocate(U* chunk, size_t count) { free_chunk(chunk, count * sizeof(U)); }
    bool operator==(const Allocator&) const = default;
  };

  std::vector<std::vector<T, Allocator<T>>> chunks_;
  size_t size_ = 0;
};

}  // namespace tracefold
