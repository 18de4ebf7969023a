#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/fusion.h>

namespace tracefold {
namespace {

// The runtime checks that the two are the halves of `x`, when it knows the sizes.
class FuseRotary final : public ForwardPass {
  const Pattern x_ = is_var();
  const Pattern negated_ =
      is_var() * is_immediate().where("-1", [](const Value& value) { return value.immediate() == -1; });
  const Pattern first_half_ = is_var();
  const Pattern turned_ = is_op(Op::Concat, {negated_, first_half_});
  const Pattern turned_term_ = turned_ * is_any();
  const Pattern straight_term_ = x_ * is_any();

  Pattern pattern() const override { return straight_term_ + turned_term_; }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    const Expr* first_half = match[first_half_]->producer();
    const Expr* second_half = match.expr(negated_).operand(0)->producer();
    const auto is_of_x = [&](const Expr* half) {
      return half != nullptr && has_trait(*half, Trait::View) &&
             std::ranges::count(match.expr(straight_term_).operands(), half->operand(0)) > 0;
    };
    if (match.expr(turned_).operands().size() != 2 || !is_of_x(first_half) || !is_of_x(second_half))
      return decline("the concat does not join two parts of the tensor that is rotated");
    const std::vector parts{&match.expr(negated_), &match.expr(turned_), &match.expr(turned_term_),
                            &match.expr(straight_term_), &match.root_expr()};
    return rewriter.replace(match.root(), rewriter.fuse(parts, match.root_expr()));
  }
};

TRACEFOLD_REGISTER_PASS(FuseRotary, {.summary = "Joins the parts of a rotary position embedding",
                                     .example = "x * cos + concat(-x[..., h:], x[..., :h]) * sin  =>  one op",
                                     .stage = Stage::Fuse,
                                     .numerics = Numerics::Exact,
                                     .required = {"NormElemWise"},
                                     .before = {"FuseActivation", "FuseWeightedSum"},
                                     .condition = targets_cpu});

}  // namespace
}  // namespace tracefold
