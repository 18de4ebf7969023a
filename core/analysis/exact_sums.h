#pragma once

#include <tracefold/core/ir/graph.h>

namespace tracefold {

/// A layer whose sums must be exact wherever the direct method's are: zero over zeros, whole under a mask, and
/// equal over a flat region.
struct ExactLayer {
  Expr* layer;
  std::string reason;
};

/// Finds the convolutions that count, as one with weights of 1 does, and those whose result reaches a comparison, a
/// division, a logarithm or the like, which would turn 1e-7 in place of 0 into another answer; and those
/// whose ties can be seen.
std::vector<ExactLayer> find_exact_sums(const Graph& graph);

}  // namespace tracefold
