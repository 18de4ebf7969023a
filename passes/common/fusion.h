// What the fusing passes agree on.
#pragma once

#include <tracefold/core/ir/graph.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/pass/config.h>

namespace tracefold {

/// Whether an activation can run as the expression writes its result.
inline bool has_epilogue(const Expr& expr) {
  return has_trait(expr, Trait::Layer | Trait::Sums) || expr.op() == Op::BatchNorm ||
         (calls_aten(expr, "group_norm instance_norm") && !has_effect(expr));
}

/// The first part of a fused expression, or else the expression itself.
inline const Expr& first_part(const Expr& expr) {
  return expr.op() == Op::Fused ? *expr.blocks().front()->exprs().front() : expr;
}

inline bool starts_with_pointwise_conv(const Expr& expr) {
  const Expr& conv = first_part(expr);
  if (conv.op() != Op::Conv || conv.operand(1)->shape().at(-1) != 1 || conv.operand(1)->shape().at(-2) != 1)
    return false;
  const auto& attrs = conv.attrs<ConvAttrs>();
  return attrs.groups == 1 && !attrs.transposed && attrs.stride == Ints{1, 1} && attrs.pad_begin == Ints{0, 0} &&
         attrs.pad_end == Ints{0, 0};
}

/// The condition of a pass that pays only with the runtime's kernels.
inline bool targets_cpu(const Graph& /*graph*/, const Config& config) { return config.target == Target::Cpu; }

}  // namespace tracefold
