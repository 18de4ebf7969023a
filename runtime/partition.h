#pragma once

#include <tracefold/core/ir/graph.h>

namespace tracefold::runtime {

/// Finds the runs of expressions that each become a program. Only branches, loops, assignments to attributes and
/// what TorchScript alone can run end one. A run is left out unless it has a layer or a matrix product in float32.
/// It may respell and move expressions to make the runs longer.
std::vector<std::vector<Expr*>> partition(Graph& graph);

}  // namespace tracefold::runtime
