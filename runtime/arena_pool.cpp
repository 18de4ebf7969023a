#include <tracefold/runtime/arena_pool.h>

namespace tracefold::runtime {

// The arena that came back last is the likeliest to be in a cache. One that is too small makes way for a new one,
// so there are never more arenas than there have been callers at once.
Pages ArenaPool::take(size_t size) {
  Pages arena;
  {
    const std::scoped_lock lock(mutex_);
    // An arena that will not be kept should not cost the pool one that is.
    if (!idle_.empty() && size <= most_idle_bytes_) {
      arena = std::move(idle_.back());
      idle_.pop_back();
      idle_bytes_ -= arena.size();
    }
  }
  return arena.size() >= size ? std::move(arena) : Pages(size);
}

void ArenaPool::give_back(Pages arena) {
  const std::scoped_lock lock(mutex_);
  if (idle_bytes_ + arena.size() > most_idle_bytes_) return;
  idle_bytes_ += idle_.emplace_back(std::move(arena)).size();
}

size_t ArenaPool::idle_bytes() const {
  const std::scoped_lock lock(mutex_);
  return idle_bytes_;
}

}  // namespace tracefold::runtime
