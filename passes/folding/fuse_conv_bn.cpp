#include <tracefold/core/ops/op_info.h>
#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/layer.h>

namespace tracefold {
namespace {

class FuseConvBn final : public ForwardPass {
  const Pattern layer_ = is_layer();

  Pattern pattern() const override { return is_op(Op::BatchNorm, {layer_}); }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    return fold_into_layer(match.root_expr(), match.expr(layer_), rewriter);
  }
};

TRACEFOLD_REGISTER_PASS(FuseConvBn, {.summary = "Folds a batch norm into the layer before it",
                                     .example = "batch_norm(layer(x, w, b))  =>  layer(x, w', b')",
                                     .required = {"AttrToConstant"},
                                     .after = {"ConstantFold", "EliminateNoOps"},
                                     .removes = [](const Expr& expr) {
                                       return expr.op() == Op::BatchNorm ||
                                              calls_aten(expr, "batch_norm native_batch_norm");
                                     }});

}  // namespace
}  // namespace tracefold
