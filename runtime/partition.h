#pragma once

#include <tracefold/core/ir/graph.h>

#include <vector>

namespace tracefold::runtime {

/// Finds the runs of neighbouring expressions that can each become a Program and gain by it: they are pure, their
/// shapes follow from those of their inputs, and they hold a layer. It may respell expressions to make that so.
std::vector<std::vector<Expr*>> partition(Graph& graph);

/// Whether it reads nothing of its tensor operands but their shape, dtype or device.
bool reads_only_metadata(const Expr& expr);

}  // namespace tracefold::runtime
