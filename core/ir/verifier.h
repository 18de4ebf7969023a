#pragma once

#include <tracefold/core/ir/graph.h>

namespace tracefold {

/// Throws an Error unless every value is defined before it is read, use lists are whole, and each expression has
/// the operands, attributes and blocks that its op calls for.
void verify(const Graph& graph);

}  // namespace tracefold
