// What the fusing passes agree on.
#pragma once

#include <tracefold/core/ir/graph.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/pass/config.h>

namespace tracefold {

/// Whether an activation can run as the expression writes its result.
inline bool has_epilogue(const Expr& expr) {
  return has_trait(expr, Trait::Layer | Trait::Sums) || expr.op() == Op::BatchNorm;
}

/// The first part of a fused expression, or else the expression itself.
inline const Expr& first_part(const Expr& expr) {
  return expr.op() == Op::Fused ? *expr.blocks().front()->exprs().front() : expr;
}

/// The condition of a pass that pays only with the runtime's kernels.
inline bool targets_cpu(const Graph& /*graph*/, const Config& config) { return config.target == Target::Cpu; }

}  // namespace tracefold
