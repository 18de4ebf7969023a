#pragma once

#include <tracefold/core/ir/graph.h>

namespace tracefold {

/// Scripted layers test the rank of their input, and those tests would count as readers and effects. This replaces
/// the expression by its outcome if that is proven: a rank, arithmetic on plain constants, or a branch on one.
/// Returns whether it did.
bool decide(Graph& graph, Expr& expr);

}  // namespace tracefold
