// One graph, optimized in one way, against LibTorch's own result.
#pragma once

#include <tracefold/core/ir/graph.h>
#include <tracefold/core/pass/config.h>

#include "random/generator.h"

namespace tracefold::random {

/// How often each pass rewrote and declined, and each kernel ran.
struct Tally {
  std::map<std::string, std::array<int64_t, 2>> passes;
  std::map<std::string, int64_t> kernels;
};

struct Trial {
  std::array<Stack, 2> inputs;
  Config config;
  bool has_examples = true;
  std::string stand_in;  ///< The kernel that is preferred, if any.
  int threads = 1;       ///< For the cpu target.

  static Trial draw(const Sample& sample, Dice& dice);

  /// Whether ATen runs the graph, with results that do not hinge on rounding. Any failure of ours throws.
  bool can_judge(const Graph& graph) const;
  /// What goes wrong with either target, if anything.
  std::optional<std::string> fault(const Graph& graph, Tally& tally) const;
  /// A graph that fails too, and from which no single expression can be taken.
  Graph shrink(Graph graph) const;
};

}  // namespace tracefold::random
