#pragma once

#include <tracefold/core/aten/interpreter.h>
#include <tracefold/core/pass/config.h>
#include <tracefold/core/text/text.h>
#include <tracefold/runtime/arena_pool.h>
#include <tracefold/runtime/plan/plan.h>
#include <tracefold/runtime/plan_cache.h>
#include <tracefold/runtime/weights.h>

#include <atomic>

namespace tracefold::runtime {

/// A pure graph, compiled. Any number of threads may run it at once.
///
/// Each combination of input shapes gets a plan at its first call. Calls that no plan can serve, such as those with
/// empty tensors or bad shapes, go to the reference interpreter, which gives ATen's own result or error.
class Program {
 public:
  Program(Graph graph, const RuntimeConfig& config);

  /// Tensors among the results are new and contiguous.
  Stack run(const Stack& inputs) const;

  /// The graph that it was made from.
  GraphText printed() const;
  const RuntimeConfig& config() const { return config_; }

  CacheCounts plan_counts() const { return plans_.counts(); }
  int64_t fallbacks() const { return fallbacks_; }
  size_t arena_bytes() const { return arenas_.idle_bytes(); }
  size_t weight_bytes() const { return weights_.packed_bytes(); }

 private:
  // The graph as it came, before its weights were packed.
  struct Source {
    explicit Source(Graph& graph);

    std::string text;
    Values tensors;  // The constants to which the text refers.
  };
  std::shared_ptr<const Plan> plan_for(const Stack& inputs) const;
  Graph unpacked_graph() const;
  Stack interpret(const Stack& inputs) const;

  Graph graph_;
  Source source_;
  RuntimeConfig config_;
  Weights weights_;

  mutable PlanCache<Plan> plans_;  // Null for shapes that can have none.
  mutable ArenaPool arenas_;
  mutable std::atomic<int64_t> fallbacks_ = 0;
};

}  // namespace tracefold::runtime
