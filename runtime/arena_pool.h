#pragma once

#include <tracefold/runtime/memory.h>

#include <mutex>

namespace tracefold::runtime {

/// Working memory that calls hand on to each other. It belongs to no thread and to no shape, so it grows with
/// neither. Any number of threads may use it.
class ArenaPool {
 public:
  explicit ArenaPool(size_t most_idle_bytes) : most_idle_bytes_(most_idle_bytes) {}

  /// At least `size` bytes, which nobody else has until they are given back.
  Pages take(size_t size);
  /// Frees the arena if keeping it would pass the limit.
  void give_back(Pages arena);

  size_t idle_bytes() const;

 private:
  size_t most_idle_bytes_;
  mutable std::mutex mutex_;
  std::vector<Pages> idle_;
  size_t idle_bytes_ = 0;
};

}  // namespace tracefold::runtime
