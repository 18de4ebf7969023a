#include <tracefold/runtime/plan/arena_pool.h>

#include <tracefold/core/support/forks.h>

#include <algorithm>

namespace tracefold::runtime {

// The arena that came back last is the likeliest to be in a cache. One that is too small makes way for a new one,
// so there are never more arenas than there have been callers at once.
Pages ArenaPool::take(size_t size) {
  Pages arena;
  if (const ForkSafeLock lock(mutex_); !idle_.empty()) {
    arena = std::move(idle_.back());
    idle_.pop_back();
    idle_bytes_ -= arena.size();
  }
  return arena.size() >= size ? std::move(arena) : grow(std::move(arena), size, 0);
}

// Doubling keeps a decoder, whose every call is a little larger than the last, from mapping memory at each.
Pages ArenaPool::grow(Pages arena, size_t size, size_t used) {
  const size_t room = most_kept_bytes_ - std::min(most_kept_bytes_, kept_bytes());
  const bool can_be_kept = size <= room;
  Pages larger(std::max(size, can_be_kept ? std::min(2 * arena.size(), size + ((room - size) / 2)) : 2 * used));
  std::copy_n(arena.data(), used, larger.data());
  // An arena that will not be kept should not cost the pool one that is.
  if (!can_be_kept) give_back(std::move(arena));
  return larger;
}

void ArenaPool::give_back(Pages arena) {
  const ForkSafeLock lock(mutex_);
  if (arena.size() == 0 || idle_bytes_ + aside_bytes_ + arena.size() > most_kept_bytes_) return;
  idle_bytes_ += idle_.emplace_back(std::move(arena)).size();
}

std::shared_ptr<void> ArenaPool::set_aside(size_t bytes) {
  {
    const ForkSafeLock lock(mutex_);
    aside_bytes_ += bytes;
    for (; !idle_.empty() && idle_bytes_ + aside_bytes_ > most_kept_bytes_; idle_.pop_back())
      idle_bytes_ -= idle_.back().size();
  }
  return {this, [bytes](ArenaPool* pool) {
            const ForkSafeLock lock(pool->mutex_);
            pool->aside_bytes_ -= bytes;
          }};
}

size_t ArenaPool::kept_bytes() const {
  const ForkSafeLock lock(mutex_);
  return idle_bytes_ + aside_bytes_;
}

}  // namespace tracefold::runtime
