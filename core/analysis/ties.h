#pragma once

#include <tracefold/core/ir/graph.h>

namespace tracefold {

/// In a flat region of an image, the direct sum gives equal results, and so does each layer after it. Winograd's
/// method rounds differently at each place in a tile. This gives, by the id of each value whose ties can be seen
/// downstream, the expression that sees them: a pool's indices, a sort, a comparison of two results, or a
/// difference that reaches a comparison or a division.
std::vector<const Expr*> find_tie_watchers(const Graph& graph);

}  // namespace tracefold
