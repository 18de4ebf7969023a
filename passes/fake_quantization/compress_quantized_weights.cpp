#include <tracefold/core/aten/interpreter.h>
#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/constants.h>
#include <tracefold/passes/common/fake_quantize.h>

namespace tracefold {
namespace {

class CompressQuantizedWeights final : public ForwardPass {
  const Pattern weight_ = is_const();

  void prepare(const PassContext& context) override {
    const auto& mode = context.options.get<std::string>("mode");
    if (mode != "signed" && mode != "unsigned") fail(R"(the option "mode" must be "signed" or "unsigned")");
    is_signed_ = mode == "signed";
  }

  Pattern pattern() const override { return is_op(Op::FakeQuantize, {weight_}); }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    Expr& expr = match.root_expr();
    if (!is_compressible(expr)) return decline("it is not a finite f32 constant on a constant grid of integers");
    const auto& grid = expr.attrs<FakeQuantizeAttrs>();
    const at::Tensor weight = evaluate(expr).front().toTensor();
    Ints along_axis(grid.per_channel ? weight.dim() - grid.axis : 0, 1);
    if (grid.per_channel) along_axis.front() = -1;
    const auto parameter = [&](size_t slot) {
      return read_doubles(*expr.operand(slot))->to(weight.options()).reshape(along_axis);
    };

    const int64_t first = is_signed_ ? -(grid.levels() / 2) : 0;
    const at::Tensor scale = parameter(1);
    const at::Tensor zero_point = parameter(2).add(first - grid.min);
    const c10::ScalarType bytes = is_signed_ ? at::kChar : at::kByte;
    const at::Tensor integers =
        weight.div(scale).round().add(zero_point).to(grid.levels() <= 256 ? bytes : at::kShort);
    if (!integers.sub(zero_point).mul(scale).equal(weight)) return decline("integers would not give the same bits");
    return rewriter.replace(
        match.root(),
        rewriter.create(
            Op::Dequantize,
            {rewriter.constant(integers, match[weight_]->name()), rewriter.constant(scale),
             rewriter.constant(zero_point.any().item<bool>() ? c10::IValue(zero_point) : c10::IValue())}));
  }

  bool is_signed_ = true;
};

TRACEFOLD_REGISTER_PASS(CompressQuantizedWeights,
                        {.summary = "Stores a fake-quantized constant as integers",
                         .example = "fake_quantize(w)  =>  dequantize(integers)",
                         .numerics = Numerics::Exact,
                         .required = {"AttrToConstant"},
                         .after = {"ConstantFold"},
                         .condition = stays_float,
                         .options = {
                             {"mode", std::string("signed"),
                              R"("signed" integers start at minus half the levels, "unsigned" ones at 0)"}}});

}  // namespace
}  // namespace tracefold
