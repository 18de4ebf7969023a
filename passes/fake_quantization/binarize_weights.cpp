#include <tracefold/core/aten/interpreter.h>
#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/constants.h>
#include <tracefold/passes/common/fake_quantize.h>

namespace tracefold {
namespace {

class BinarizeWeights final : public ForwardPass {
  const Pattern weight_ = is_op(Op::Threshold, {is_const()}).shared();

  Pattern pattern() const override { return is_layer({is_any(), weight_}); }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    Expr& layer = match.root_expr();
    Expr& threshold = match.expr(weight_);
    if (!is_binary_weight(threshold))
      return decline("its weights are not plus or minus one number for each output channel");
    Value* bias = layer.operand(2);
    if (!bias->is_none() && bias->shape().rank() != 1) return decline("its bias has an unusual shape");

    const at::Tensor weight = evaluate(threshold).front().toTensor();
    const at::Tensor magnitudes = weight.flatten(1).abs().amax(1);
    const Checked<Value*> signs = rewriter.derive(threshold.operand(0), weight.sign().to(at::kChar),
                                                  [&] { return weight.sign().to(at::kChar); });
    if (!signs) return signs.why();
    Value* units =
        rewriter.create(Op::Dequantize, {*signs, rewriter.constant(weight.new_ones({})), rewriter.constant({})});
    Value* result =
        rewriter.create_at(layer, layer.op(), {layer.operand(0), units, rewriter.constant({})}, layer.attrs());

    Ints along_channels(weight.dim() - 1, 1);
    along_channels.front() = -1;
    const bool is_uniform = magnitudes.eq(magnitudes[0]).all().item<bool>();
    result = rewriter.create(Op::Mul, {result, is_uniform ? rewriter.constant(magnitudes[0].item())
                                                          : rewriter.constant(magnitudes.view(along_channels))});
    if (bias->is_none()) return rewriter.replace(match.root(), result);
    Values reshaped{bias};
    for (const int64_t size : along_channels) reshaped.push_back(rewriter.constant(size));
    return rewriter.replace(match.root(),
                            rewriter.create(Op::Add, {result, rewriter.create(Op::Reshape, reshaped)}));
  }
};

TRACEFOLD_REGISTER_PASS(
    BinarizeWeights,
    {.summary = "Stores weights of plus or minus m as plus or minus 1, and applies m after the layer",
     .example = "layer(x, where(w > 0, m, -m))  =>  layer(x, sign(w)) * m",
     .required = {"AttrToConstant"},
     .after = {"ConstantFold"},
     .condition = stays_float});

}  // namespace
}  // namespace tracefold
