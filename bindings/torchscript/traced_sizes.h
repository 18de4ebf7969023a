#pragma once

#include <tracefold/core/ir/graph.h>

namespace tracefold {

/// A trace passes each size through a tensor, and computes with such tensors. Where nothing can write to them,
/// integers take their place. What is then left unread is erased, since it would look like readers and aliases.
void untangle_traced_sizes(Graph& graph);

}  // namespace tracefold
