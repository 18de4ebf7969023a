#pragma once

#include <tracefold/core/support/pages.h>

#include <vector>

namespace tracefold::runtime {

/// Of weights, and of each block of an arena: a cache line.
inline constexpr size_t kAlignment = 64;

constexpr size_t aligned(size_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

/// Hands out zeroed memory that lives as long as it does. Each run follows the one before it, so that a kernel that
/// prefetches past the end of one layer's weights gets the next layer's.
class Slab {
 public:
  void* take(size_t bytes);
  size_t taken_bytes() const { return taken_; }

 private:
  std::vector<Pages> chunks_;
  size_t used_ = 0;  // Of the last chunk.
  size_t taken_ = 0;
};

}  // namespace tracefold::runtime
