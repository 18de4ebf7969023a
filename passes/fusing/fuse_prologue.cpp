#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/fusion.h>

namespace tracefold {
namespace {

// A batch norm, or a product with one number for each channel of each image, as from a squeeze-excite gate.
bool scales_channels(const Expr& expr) {
  const auto is_gate = [](const Value* value) { return value->shape().at(-1) == 1 && value->shape().at(-2) == 1; };
  return first_part(expr).op() == Op::BatchNorm ||
         (expr.op() == Op::Mul && std::ranges::any_of(expr.operands(), is_gate));
}

class FusePrologue final : public ForwardPass {
  const Pattern scaling_ = is_expr("a batch norm or a gate", scales_channels);

  Pattern pattern() const override {
    return is_expr("a pointwise convolution", starts_with_pointwise_conv, {scaling_});
  }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    if (match[scaling_]->uses().size() > 1) return decline("{} is needed twice", describe(*match[scaling_]));
    return rewriter.replace(match.root(), rewriter.fuse(match.exprs(), match.root_expr()));
  }
};

TRACEFOLD_REGISTER_PASS(
    FusePrologue,
    {.summary = "Applies a batch norm, its activation, or a gate as a pointwise convolution loads its input",
     .example = "conv1x1(relu(batch_norm(x)))  =>  batch_norm+relu+conv(x)",
     .stage = Stage::Fuse,
     .numerics = Numerics::Exact,
     .after = {"FuseActivation", "FuseResidual"},
     .condition = targets_cpu});

}  // namespace
}  // namespace tracefold
