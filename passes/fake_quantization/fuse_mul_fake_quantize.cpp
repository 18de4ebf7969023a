#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/affine.h>
#include <tracefold/passes/common/fake_quantize.h>

namespace tracefold {
namespace {

class FuseMulFakeQuantize final : public ForwardPass {
  const Pattern x_ = is_var();
  const Pattern factor_ = is_const();
  const Pattern scaled_ = x_ * factor_;

  Pattern pattern() const override { return is_expr("a fake quantize", is_fake_quantize, {scaled_}); }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    Values operands = match.root_expr().operands();
    if (!operands.back()->is_none())
      return decline("it has a factor already, and two would round differently from one");
    const Checked<Affine> map = Affine::of(match.expr(scaled_), rewriter);
    if (!map) return map.why();
    if (!map->scale.all([](double factor) { return factor > 0; })) return decline("the factor is not positive");
    operands.front() = match[x_];
    operands.back() = match[factor_];
    rewriter.rebuild(match.root_expr(), operands);
    return rewriter.done();
  }
};

TRACEFOLD_REGISTER_PASS(FuseMulFakeQuantize,
                        {.summary = "Moves a positive factor into the input range of the fake quantize after it",
                         .example = "fake_quantize(x * 2, 0 to 6)  =>  fake_quantize(x, from 0 to 3, to 0 to 6)",
                         .numerics = Numerics::Exact,
                         .required = {"AttrToConstant", "NormElemWise"},
                         .after = {"BackwardFoldScale"},
                         .before = {"FuseReluFakeQuantize", "FuseClampFakeQuantize"},
                         .condition = stays_float});

}  // namespace
}  // namespace tracefold
