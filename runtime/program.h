#pragma once

#include <tracefold/runtime/compile/nodes.h>
#include <tracefold/runtime/plan/plan_cache.h>

#include <deque>

namespace tracefold::runtime {

/// A graph without control flow, compiled once for every shape. Any number of threads may run it at once, unless it
/// writes to what they share.
///
/// A call binds each expression to the shapes at hand as it goes. The steps that come of that are kept as a plan,
/// which later calls with the same shapes replay.
class Program {
 public:
  /// `groups` are from `flatten`. The graph and `shared` must outlive it.
  Program(const Graph& graph, std::vector<Group> groups, const Shared& shared, size_t most_kept_bytes);

  /// Tensors among the results are new and contiguous, unless they are pinned.
  Stack run(Stack inputs) const;

  CacheCounts plan_counts() const { return plans_.counts(); }

 private:
  Plan bind(Binder& binder) const;

  const Graph* graph_;
  const Shared* shared_;
  std::vector<Group> groups_;
  ValueTable values_;
  std::deque<Node> nodes_;
  size_t most_kept_bytes_;  // Of the constants that one plan computes from shapes.
  mutable PlanCache<Plan> plans_;
};

}  // namespace tracefold::runtime
