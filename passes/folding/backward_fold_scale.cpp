#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/scale_region.h>

namespace tracefold {
namespace {

// Factors nearest to the layers go first, so that one sweep clears a chain of them.
class BackwardFoldScale final : public ForwardPass {
  Pattern pattern() const override {
    const Pattern multiply = is_affine(is_var()).where("a floating-point multiply", [](const Value& value) {
      return value.producer()->op() == Op::Mul && (value.facts().is_floating() || !value.facts().dtype);
    });
    return multiply | is_op(Op::BatchNorm, {is_op(Op::Concat) | is_op(Trait::View).shared()});
  }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    return move_into_layers(match.root_expr(), Toward::Producers, rewriter);
  }
};

TRACEFOLD_REGISTER_PASS(
    BackwardFoldScale,
    {.summary = "Moves a constant factor, or a batch norm of a concat or a view, up into the layers before it",
     .example = "(relu(layer(x, w, b)) + 3) * 2  =>  relu(layer(x, 2w, 2b)) + 6",
     .required = {"AttrToConstant", "NormElemWise"},
     .after = {"FuseConvBn", "FuseBnScale", "FoldBias"},
     .run_once = true});

}  // namespace
}  // namespace tracefold
