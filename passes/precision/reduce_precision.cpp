// It only marks the products. The CPU that runs the module chooses their arithmetic.
#include <tracefold/core/analysis/filters.h>
#include <tracefold/core/pass/calibration.h>
#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/attention.h>
#include <tracefold/passes/common/fusion.h>
#include <tracefold/passes/weights/sources.h>

namespace tracefold {
namespace {

// Each result of a depthwise convolution has too few terms to gain.
bool is_depthwise(const Expr& layer) {
  return layer.op() == Op::Conv && layer.attrs<ConvAttrs>().groups > 1 && layer.operand(1)->shape().at(1) == 1;
}

Checked<> check_weight(const Expr& layer) {
  const Value& weight = *layer.operand(1);
  if (weight.produced_by(Op::Decompress) != nullptr || weight.produced_by(Op::Dequantize) != nullptr)
    return decline("its weight is stored in fewer bits, which have kernels of their own");
  if (!weight.is_constant_tensor()) return decline("its weight is not a constant");
  if (counts(layer)) return decline("its weights give exact sums, such as counts");
  return {};
}

class ReducePrecision final : public ForwardPass {
  const SpelledAttention spelled_;

  void prepare(const PassContext& context) override {
    precision_ = context.config.precision;
    if (context.calibration != nullptr) float_layers_ = context.calibration->float_layers;
  }

  Pattern pattern() const override {
    return spelled_.whole | is_op(Op::Linear) | is_op(Op::GroupedLinear) | is_op(Op::Conv) | is_op(Op::Attention) |
           is_op("aten::scaled_dot_product_attention");
  }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    Expr& product = match.root_expr();
    if (is_reduced(product.precision()) || is_depthwise(product)) return Outcome::ignored();
    if (product.result()->facts().dtype.value_or(at::kFloat) != at::kFloat) return decline("it is not in f32");
    if (const Checked<> usable = weight_slot(product) ? check_weight(product) : Checked<>(); !usable)
      return usable.why();
    if (float_layers_.contains(describe(product))) return decline("it stays in float to meet the budget");
    if (match.has(spelled_.whole)) rewriter.set_precision(match.expr(spelled_.scores), precision_);
    rewriter.set_precision(product, precision_);
    return rewriter.done();
  }

  Precision precision_ = Precision::Fp32;
  std::set<std::string> float_layers_;
};

TRACEFOLD_REGISTER_PASS(
    ReducePrecision,
    {.summary = "Lets layers and attention multiply in the config's `precision`, if that is tf32 or bf16",
     .example = "linear(x, w, b)  =>  linear(x, w, b, precision=tf32)",
     .stage = Stage::Quantize,
     .numerics = Numerics::Lossy,
     .required = {"AttrToConstant"},
     .before = {"FuseAttention", "FuseResidual", "FuseActivation", "FusePrologue", "FuseBands"},
     .run_once = true,
     .condition = [](const Graph& graph, const Config& config) {
       return is_reduced(config.precision) && targets_cpu(graph, config);
     }});

}  // namespace
}  // namespace tracefold
