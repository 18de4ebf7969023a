#pragma once

#include <tracefold/core/support/forks.h>

#include <algorithm>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

namespace tracefold::runtime {

struct CacheCounts {
  int64_t held = 0;
  int64_t made = 0;
  int64_t hits = 0;
};

/// Keeps the plans that were used last. Any number of threads may use it, and none waits while another makes or
/// destroys a plan. A plan that is dropped lives on until its last call ends.
template <class Plan>
class PlanCache {
 public:
  using Key = std::vector<int64_t>;

  explicit PlanCache(int64_t capacity) : capacity_(capacity) {}

  /// Null if there is none.
  std::shared_ptr<const Plan> find(std::span<const int64_t> key) {
    const ForkSafeLock lock(mutex_);
    const auto known =
        std::ranges::find_if(entries_, [&](const Entry& entry) { return std::ranges::equal(entry.key, key); });
    if (known == entries_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, known);
    ++hits_;
    return known->plan;
  }

  /// It takes the place of any other for that key.
  void keep(Key key, std::shared_ptr<const Plan> plan) {
    std::list<Entry> dropped;  // It outlives the lock.
    const ForkSafeLock lock(mutex_);
    ++made_;
    if (const auto known = std::ranges::find(entries_, key, &Entry::key); known != entries_.end())
      dropped.splice(dropped.end(), entries_, known);
    entries_.push_front({std::move(key), std::move(plan)});
    if (std::ssize(entries_) > capacity_) dropped.splice(dropped.end(), entries_, std::prev(entries_.end()));
  }

  CacheCounts counts() const {
    const ForkSafeLock lock(mutex_);
    return {std::ssize(entries_), made_, hits_};
  }

 private:
  struct Entry {
    Key key;
    std::shared_ptr<const Plan> plan;
  };

  int64_t capacity_;
  mutable std::mutex mutex_;
  std::list<Entry> entries_;  // The most recently used first.
  int64_t made_ = 0;
  int64_t hits_ = 0;
};

}  // namespace tracefold::runtime
