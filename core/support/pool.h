#pragma once

#include <cstddef>
#include <vector>

namespace tracefold {

/// Makes objects that never move, side by side in the order of their making, and destroys them all with itself.
template <class T>
class Pool {
 public:
  T& emplace_back() {
    constexpr size_t kFirstChunk = 4;
    if (chunks_.empty() || chunks_.back().size() == chunks_.back().capacity()) {
      chunks_.emplace_back().reserve(size_ + kFirstChunk);
    }
    ++size_;
    return chunks_.back().emplace_back();
  }

  size_t size() const { return size_; }

 private:
  std::vector<std::vector<T>> chunks_;
  size_t size_ = 0;
};

}  // namespace tracefold
