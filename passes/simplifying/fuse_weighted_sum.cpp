#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/constants.h>

#include <cmath>

namespace tracefold {
namespace {

class FuseWeightedSum final : public ForwardPass {
  struct Term {
    Pattern x = is_var().where("a tensor", [](const Value& value) { return value.facts().is_tensor(); });
    Pattern factor = is_immediate().where(
        "finite", [](const Value& value) { return std::isfinite(value.immediate().value_or(0)); });
    Pattern scaled = x * factor;

    double weight(const Match& match) const {
      return match.has(scaled) ? match[factor]->immediate().value_or(1) : 1;
    }
  };

  const Term left_;
  const Term right_;

  Pattern pattern() const override {
    return is_op(Trait::Sums, {left_.scaled, right_.scaled.optional()}) |
           is_op(Trait::Sums, {left_.x, right_.scaled});
  }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    const Expr& sum = match.root_expr();
    WeightedSumAttrs weights = sum.op() == Op::WeightedSum ? sum.attrs<WeightedSumAttrs>()
                                                           : WeightedSumAttrs{1, sum.op() == Op::Sub ? -1.0 : 1.0};
    weights.left *= left_.weight(match);
    weights.right *= right_.weight(match);
    for (const Term* term : {&left_, &right_}) {
      if (const Checked<> kept = check_keeps_dtype(sum, *match[term->x]); !kept) return kept.why();
    }
    for (const double weight : {weights.left, weights.right}) {
      if (const Checked<> fits = check_range(std::abs(weight), match.root()->facts().dtype.value_or(at::kFloat));
          !fits)
        return fits.why();
    }
    return rewriter.replace(match.root(),
                            rewriter.create(Op::WeightedSum, {match[left_.x], match[right_.x]}, weights));
  }
};

TRACEFOLD_REGISTER_PASS(FuseWeightedSum, {.summary = "Turns a sum of scaled tensors into one op",
                                          .example = "x * 0.3 + y * 0.7  =>  weighted_sum(x, y, 0.3, 0.7)",
                                          .stage = Stage::Fuse,
                                          .required = {"AttrToConstant", "NormElemWise"},
                                          .after = {"FuseAttention"},
                                          .before = {"FuseActivation"}});

}  // namespace
}  // namespace tracefold
