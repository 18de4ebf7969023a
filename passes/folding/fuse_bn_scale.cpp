#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/affine.h>
#include <tracefold/passes/common/constants.h>

namespace tracefold {
namespace {

class FuseBnScale final : public ForwardPass {
  const Pattern norm_ = is_op(Op::BatchNorm).measured();

  Pattern pattern() const override { return is_affine(norm_); }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    Expr& norm = match.expr(norm_);
    if (const Checked<Affine> own = Affine::of(norm, rewriter); !own)
      return decline("{}: {}", describe(norm), own.why().reason);
    const Checked<Affine> map = Affine::of(match.root_expr(), rewriter);
    if (!map) return map.why();
    const int64_t axis = norm.result()->shape().from_end(1).value_or(0);
    if (!map->fits(axis))
      return decline("the constants vary along an axis other than the channels of {}", describe(norm));

    const auto read = [&](size_t slot, double if_none) {
      return norm.operand(slot)->is_none() ? if_none : PerAxis::of(norm.operand(slot)->tensor(), axis);
    };
    const at::Tensor& mean = norm.operand(3)->tensor();
    Values operands = norm.operands();
    for (const auto& [slot, values] :
         {std::pair{1, read(1, 1) * map->scale}, std::pair{2, (read(2, 0) * map->scale) + map->shift}}) {
      const Checked<at::Tensor> rounded = round_to(values.vector(mean.numel()), mean.options());
      if (!rounded) return rounded.why();
      operands[slot] = rewriter.constant(*rounded, operands[slot]->name());
    }
    return rewriter.replace(match.root(), rewriter.rebuild(norm, operands));
  }
};

TRACEFOLD_REGISTER_PASS(FuseBnScale,
                        {.summary = "Folds a scale, a shift or a second batch norm into the batch norm before it",
                         .example = "batch_norm(x, w, b) * s + t  =>  batch_norm(x, w * s, b * s + t)",
                         .required = {"AttrToConstant", "NormElemWise"},
                         .after = {"FuseConvBn"}});

}  // namespace
}  // namespace tracefold
