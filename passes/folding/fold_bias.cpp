#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/layer.h>

namespace tracefold {
namespace {

class FoldBias final : public ForwardPass {
  const Pattern layer_ = is_layer();

  Pattern pattern() const override { return layer_ + is_const(); }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    if (!is_affine(match.root_expr())) return decline("the constant changes the dtype");
    return fold_into_layer(match.root_expr(), match.expr(layer_), rewriter);
  }
};

TRACEFOLD_REGISTER_PASS(FoldBias, {.summary = "Adds a constant to the bias of the layer before it",
                                   .example = "layer(x, w, b) + t  =>  layer(x, w, b + t)",
                                   .required = {"AttrToConstant", "NormElemWise"},
                                   .after = {"FuseAddMul"},
                                   .before = {"FuseConvBn"}});

}  // namespace
}  // namespace tracefold
