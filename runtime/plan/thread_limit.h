#pragma once

#include <tracefold/core/support/cores.h>

#include <ATen/Parallel.h>
#include <omp.h>

namespace tracefold::runtime {

/// While it exists, this thread's teams are no larger than the usable cores. More threads would spin at each
/// barrier on the time that the last one needs. ATen's steps get the same team, since OpenMP pays dearly for
/// resizing it.
class ThreadLimit {
 public:
  ThreadLimit() : asked_(at::get_num_threads()), threads_(asked_ > 1 ? std::min(asked_, cores()) : 1) {
    if (threads_ < asked_) omp_set_num_threads(threads_);
  }
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit(ThreadLimit&&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;
  ThreadLimit& operator=(ThreadLimit&&) = delete;
  ~ThreadLimit() {
    if (threads_ < asked_) omp_set_num_threads(asked_);
  }

  int threads() const { return threads_; }

 private:
  static int cores() {
    thread_local const int count = usable_cores();
    return count;
  }

  int asked_;
  int threads_;
};

}  // namespace tracefold::runtime
