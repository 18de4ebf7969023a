#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/fusion.h>

namespace tracefold {
namespace {

class FuseActivation final : public ForwardPass {
  const Pattern producer_ = is_expr("a layer, a sum or a norm", has_epilogue).measured();

  Pattern pattern() const override { return is_op(Trait::Activation, {producer_}); }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    if (match[producer_]->facts().dtype && !match[producer_]->facts().is_floating())
      return decline("its operand holds integers");
    Value* fused = rewriter.fuse(match.exprs(), match.expr(producer_));
    rewriter.redirect(match[producer_], fused);  // For those that read its size.
    return rewriter.replace(match.root(), fused);
  }
};

TRACEFOLD_REGISTER_PASS(FuseActivation, {.summary = "Joins an activation to the layer, sum or norm before it",
                                         .example = "relu(conv(x))  =>  conv+relu(x)",
                                         .stage = Stage::Fuse,
                                         .numerics = Numerics::Exact,
                                         .removes = [](const Expr& expr) {
                                           const Expr* owner = expr.parent()->owner();
                                           return has_trait(expr, Trait::Activation) &&
                                                  (owner == nullptr || owner->op() != Op::Fused);
                                         }});

}  // namespace
}  // namespace tracefold
