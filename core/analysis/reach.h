#pragma once

#include <tracefold/core/ir/graph.h>

#include <functional>

namespace tracefold {

/// Follows numbers backwards, from the expressions that look at them to all that they were computed from: through
/// operands, blocks and written memory, but not through sizes. `watched_by` gives the operands that an expression
/// looks at. The search does not go on past the expressions that `stops_at` names. Returns, by the id of each value
/// that was reached, the expression that looks at it.
std::vector<const Expr*> trace_back(const Graph& graph, const std::function<Values(const Expr&)>& watched_by,
                                    const std::function<bool(const Expr&)>& stops_at);

}  // namespace tracefold
