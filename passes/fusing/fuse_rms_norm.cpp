#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/fusion.h>
#include <tracefold/passes/common/moments.h>

namespace tracefold {
namespace {

class FuseRmsNorm final : public ForwardPass {
  const Pattern x_ = is_var();
  const Pattern epsilon_ = is_immediate();
  const Pattern spelled_ = is_over_root_mean_square(x_, epsilon_);

  const Pattern norm_ = is_op(Op::RmsNorm, {is_any(), is_any(), is_none()});
  const Pattern weight_ = is_const();

  Pattern pattern() const override { return spelled_ | norm_ * weight_; }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    if (match.has(norm_)) return absorb_weight(match, rewriter);
    Value* x = match[x_];
    // With fewer bits, each step of the spelling rounds, as the op does not.
    if (x->facts().dtype != at::kFloat) return decline("{} is not proven to hold float32", describe(*x));
    const Dim width = x->shape().at(-1);
    if (!is_number(width)) return decline("the width of {} is not proven", describe(*x));
    return rewriter.replace(
        match.root(),
        rewriter.call("aten::rms_norm", {x, rewriter.constant(Ints{width}), rewriter.constant({}),
                                         rewriter.constant(match[epsilon_]->immediate().value_or(0))}));
  }

  Outcome absorb_weight(const Match& match, Rewriter& rewriter) const {
    Values operands = match.expr(norm_).operands();
    const Value& weight = *match[weight_];
    if (!weight.is_constant_tensor() || !operands[1]->is_constant() ||
        weight.tensor().sizes().vec() != operands[1]->constant().toIntVector() ||
        weight.facts().dtype != operands[0]->facts().dtype)
      return decline("the factor is not one number for each normalized element");
    operands[2] = match[weight_];
    return rewriter.replace(match.root(), rewriter.call("aten::rms_norm", operands));
  }
};

TRACEFOLD_REGISTER_PASS(FuseRmsNorm, {.summary = "Finds an RMS norm that is spelled out, and joins its weight",
                                      .example = "x * rsqrt(mean(x * x) + e) * w  =>  rms_norm(x, w)",
                                      .stage = Stage::Fuse,
                                      .required = {"AttrToConstant", "NormElemWise"},
                                      .after = {"FuseLayerNorm"},
                                      .before = {"FuseActivation", "FuseWeightedSum"},
                                      .condition = targets_cpu});

}  // namespace
}  // namespace tracefold
