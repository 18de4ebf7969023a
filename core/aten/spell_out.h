#pragma once

#include <tracefold/core/ir/graph.h>

namespace tracefold {

/// Replaces every core op by as few ATen calls as give its result. Only structure and opaque expressions remain.
void spell_out(Graph& graph);
/// The same for one expression that is not fused.
void spell_out(Graph& graph, Expr& expr);

/// A call of `aten::name.overload`, or of a custom op. Operands that are left out take their defaults.
ExprSpec call_of(Graph& graph, const std::string& name, Values operands);

}  // namespace tracefold
