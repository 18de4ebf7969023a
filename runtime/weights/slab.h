#pragma once

#include <tracefold/core/support/pages.h>

#include <mutex>

namespace tracefold::runtime {

/// Of weights, and of each block of an arena: a cache line.
inline constexpr size_t kAlignment = 64;

constexpr size_t aligned(size_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

/// Hands out zeroed memory, to any number of threads. Each run follows the one before it, so that a kernel that
/// prefetches past the end of one layer's weights gets the next layer's. Runs may outlive it.
class Slab {
 public:
  std::shared_ptr<std::byte> take(size_t bytes);
  size_t taken_bytes() const;

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<Pages> chunk_;
  size_t used_ = 0;  // Of that.
  size_t taken_ = 0;
};

}  // namespace tracefold::runtime
