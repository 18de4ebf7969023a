#pragma once

#include <tracefold/core/ir/graph.h>

namespace tracefold {

/// Turns each in-place op into its pure twin, where no alias can observe the difference.
void functionalize(Graph& graph);

}  // namespace tracefold
