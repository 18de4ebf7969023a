#include <tracefold/matcher/pattern_pass.h>

namespace tracefold {
namespace {

class FuseResidual final : public BackwardPass {
  const Pattern layer_ = is_op(Trait::Layer);
  const Pattern addend_ = is_any().where("a tensor", [](const Value& value) { return value.facts().is_tensor(); });

  Pattern pattern() const override {
    return is_op(Trait::Activation, {is_op(Trait::Activation, {layer_}).optional() + addend_}).optional();
  }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    const std::vector<Expr*> exprs = match.exprs();
    if (std::ranges::count(exprs, match[addend_]->producer()) > 0) return decline("the layer is added to itself");
    return rewriter.replace(match.root(), rewriter.fuse(exprs, match.root_expr()));
  }
};

TRACEFOLD_REGISTER_PASS(FuseResidual,
                        {.summary = "Joins the add of a tensor, and the activation after it, to a layer",
                         .example = "relu(conv(x) + y)  =>  conv+add+relu(x, y)",
                         .stage = Stage::Fuse,
                         .numerics = Numerics::Exact,
                         .after = {"FuseAttention"},
                         .before = {"FuseActivation", "FuseWeightedSum"}});

}  // namespace
}  // namespace tracefold
