#pragma once

#include <tracefold/core/ir/graph.h>

namespace tracefold {

/// Replaces an opaque expression by core ops where it is one of their spellings, and a list of numbers that is only
/// read by a constant. Aliasing stays as it was.
void recognize(Graph& graph, Expr& expr);

}  // namespace tracefold
