// A forked process has only the thread that forked, so a lock that another held at that moment is never released.
#pragma once

#include <mutex>

namespace tracefold {

/// A fork waits until no thread holds one of these. Any number may, and one thread may hold several. What runs
/// under it must not wait for the forking thread, as it would for Python's lock.
class ForkBarrier {
 public:
  ForkBarrier();
  ForkBarrier(const ForkBarrier&) = delete;
  ForkBarrier(ForkBarrier&&) = delete;
  ForkBarrier& operator=(const ForkBarrier&) = delete;
  ForkBarrier& operator=(ForkBarrier&&) = delete;
  ~ForkBarrier();
};

/// A scoped lock that no forked process inherits.
class ForkSafeLock {
 public:
  explicit ForkSafeLock(std::mutex& mutex) : lock_(mutex) {}

 private:
  ForkBarrier barrier_;
  std::scoped_lock<std::mutex> lock_;
};

}  // namespace tracefold
