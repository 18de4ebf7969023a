#pragma once

#include <tracefold/core/support/pages.h>

#include <mutex>
#include <vector>

namespace tracefold::runtime {

/// Working memory that calls hand on to each other. It belongs to no thread and to no shape, so it grows with
/// neither. Any number of threads may use it.
class ArenaPool {
 public:
  explicit ArenaPool(size_t most_kept_bytes) : most_kept_bytes_(most_kept_bytes) {}

  /// At least `size` bytes, which nobody else has until they are given back.
  Pages take(size_t size);
  /// A larger arena, of at least `size` bytes, that begins with the first `used` of this one.
  Pages grow(Pages arena, size_t size, size_t used);
  /// Frees the arena if keeping it would pass the limit.
  void give_back(Pages arena);

  /// Counts other memory against the limit, for as long as the result lives. The pool must outlive it.
  std::shared_ptr<void> set_aside(size_t bytes);
  /// Idle arenas, and what is set aside.
  size_t kept_bytes() const;

 private:
  size_t most_kept_bytes_;
  mutable std::mutex mutex_;
  std::vector<Pages> idle_;
  size_t idle_bytes_ = 0;
  size_t aside_bytes_ = 0;
};

}  // namespace tracefold::runtime
