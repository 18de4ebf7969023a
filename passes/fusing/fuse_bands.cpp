#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/fusion.h>

namespace tracefold {
namespace {

// An op that does little work for each element that it loads.
bool is_window(const Expr& expr) {
  if (expr.op() == Op::MaxPool || expr.op() == Op::AvgPool) return true;
  return expr.op() == Op::Conv && expr.attrs<ConvAttrs>().groups > 1 && !expr.attrs<ConvAttrs>().transposed &&
         expr.operand(1)->shape().at(1) == 1;
}

// The last convolution or pool among its parts, or null.
const Expr* last_stage(const Expr& expr) {
  if (expr.op() != Op::Fused) return expr.op() == Op::Conv || is_window(expr) ? &expr : nullptr;
  const Expr* last = nullptr;
  for (const Expr* part : expr.blocks().front()->exprs()) {
    if (last_stage(*part) != nullptr) last = part;
  }
  return last;
}

class FuseBands final : public ForwardPass {
  const Pattern conv_ = is_expr("a convolution", [](const Expr& expr) {
    return last_stage(expr) != nullptr && !is_window(*last_stage(expr));
  });
  const Pattern window_ = is_expr("a depthwise convolution", [](const Expr& expr) {
    return last_stage(expr) != nullptr && last_stage(expr)->op() == Op::Conv && is_window(*last_stage(expr));
  });

  // A band ends at the convolution after a depthwise one, so that no fused op grows without bound.
  static bool is_open(const Value& value) {
    const Expr& expr = *value.producer();
    return expr.op() != Op::Fused ||
           std::ranges::none_of(expr.blocks().front()->exprs(), [](const Expr* part) { return is_window(*part); });
  }

  Pattern pattern() const override {
    return is_expr("a depthwise convolution or a pool",
                   [](const Expr& expr) { return is_window(first_part(expr)); },
                   {conv_.where("the start of a band", is_open)}) |
           is_expr("a pointwise convolution", starts_with_pointwise_conv, {window_});
  }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    return rewriter.replace(match.root(), rewriter.fuse(match.exprs(), match.root_expr()));
  }
};

TRACEFOLD_REGISTER_PASS(
    FuseBands,
    {.summary =
         "Joins a depthwise convolution or a pool to its neighbours, to run on bands of rows that stay in cache",
     .example = "conv1x1(depthwise(conv1x1(x)))  =>  conv+conv+conv(x)",
     .stage = Stage::Fuse,
     .numerics = Numerics::Exact,
     .after = {"FuseActivation", "FuseResidual", "FusePrologue"},
     .condition = targets_cpu});

}  // namespace
}  // namespace tracefold
