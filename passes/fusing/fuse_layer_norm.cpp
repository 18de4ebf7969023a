#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/affine.h>
#include <tracefold/passes/common/constants.h>
#include <tracefold/passes/common/moments.h>

namespace tracefold {
namespace {

class FuseLayerNorm final : public ForwardPass {
  const Pattern x_ = is_var();
  const Pattern epsilon_ = is_immediate();
  const Pattern spelled_ = is_over_root_mean_square(x_ - is_mean_of(x_), epsilon_);

  const Pattern norm_ = is_op(Op::LayerNorm);
  const Pattern scaled_ = is_affine(norm_);
  const Pattern residual_ = is_op(Op::LayerNorm, {is_var() + is_var()});

  Pattern pattern() const override { return spelled_ | scaled_ | residual_; }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    if (match.has(scaled_)) return absorb_affine(match, rewriter);
    if (match.has(residual_)) return join_residual(match, rewriter);
    Value* x = match[x_];
    if (const Checked<> floating = check_floating(*x); !floating) return floating.why();
    const Dim width = x->shape().at(-1);
    if (!is_number(width)) return decline("the width of {} is not proven", describe(*x));
    const LayerNormAttrs attrs{{width}, match[epsilon_]->immediate().value_or(0)};
    return rewriter.replace(
        match.root(), rewriter.create(Op::LayerNorm, {x, rewriter.constant({}), rewriter.constant({})}, attrs));
  }

  Outcome absorb_affine(const Match& match, Rewriter& rewriter) const {
    Expr& norm = match.expr(norm_);
    const Checked<Affine> map = Affine::of(match.root_expr(), rewriter);
    if (!map) return map.why();
    const Ints& shape = norm.attrs<LayerNormAttrs>().shape;
    if (shape.size() != 1 || !map->fits(-1))
      return decline("the constants vary along an axis other than the normalized one");
    Values operands = norm.operands();
    for (const size_t slot : {1, 2}) {
      PerAxis old = slot == 1 ? 1 : 0;
      if (!operands[slot]->is_none()) {
        const Checked<at::Tensor> doubles = read_doubles(*operands[slot]);
        if (!doubles) return doubles.why();
        old = PerAxis::of(*doubles, -1);
      }
      const PerAxis values = (old * map->scale) + (slot == 1 ? 0 : map->shift);
      const at::TensorOptions options =
          options_for(match.root_expr().operand(1)->is_immediate() ? norm : match.root_expr(), *match.root());
      const Checked<at::Tensor> rounded = round_to(values.vector(shape.front()), options);
      if (!rounded) return rounded.why();
      operands[slot] = rewriter.constant(*rounded, operands[slot]->name());
    }
    return rewriter.replace(match.root(), rewriter.rebuild(norm, operands));
  }

  // It waits until the scale and shift after the norm have joined it.
  static Outcome join_residual(const Match& match, Rewriter& rewriter) {
    const Uses& uses = match.root()->uses();
    if (uses.size() == 1 && is_affine(*uses.front().reader)) return Outcome::ignored();
    rewriter.keeps_rounding();
    return rewriter.replace(match.root(), rewriter.fuse(match.exprs(), match.root_expr()));
  }
};

TRACEFOLD_REGISTER_PASS(
    FuseLayerNorm,
    {.summary = "Finds a layer norm that is spelled out, and joins its scale, its shift and the add before it",
     .example = "d = x - mean(x); d / sqrt(mean(d * d) + e) * w + b  =>  layer_norm(x, w, b)",
     .stage = Stage::Fuse,
     .required = {"AttrToConstant", "NormElemWise"},
     .after = {"FuseResidual"},
     .before = {"FuseActivation", "FuseWeightedSum"}});

}  // namespace
}  // namespace tracefold
