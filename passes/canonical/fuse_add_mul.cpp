#include <tracefold/core/analysis/sensitivity.h>
#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/constants.h>

#include <ATen/ops/scalar_tensor.h>

namespace tracefold {
namespace {

// With no later shift to measure it by, a shift that is scaled may grow to this, which costs an error of 1e-6.
constexpr double kLargestScaledShift = 16;

// The scale and the shift of a chain so far. Either is undefined until a step brings it.
struct Chain {
  at::Tensor scale;
  at::Tensor shift;
  at::Tensor moved;      // The size of the shift that the last step was moved across,
  at::Tensor allowance;  // and how large that may be.
  int64_t largest_constant = 1;

  Checked<> append(const Expr& step) {
    if (const Checked<> kept = check_keeps_dtype(step, *step.operand(0)); !kept) return kept;
    const Checked<at::Tensor> constant = read_doubles(*step.operand(1));
    if (!constant) return constant.why();
    largest_constant = std::max(largest_constant, constant->numel());
    if (step.op() == Op::Mul) {
      scale = scale.defined() ? scale.mul(*constant) : *constant;
      if (shift.defined()) shift = shift.mul(*constant);
      moved = shift.defined() ? shift.abs() : moved;
      allowance = at::scalar_tensor(kLargestScaledShift, at::kDouble);
    } else {
      if (constant->abs().max().item<double>() > kLargestMovableShift)
        return decline("a shift is so large that moving it would lose digits");
      moved = shift.defined() ? shift.abs() : moved;
      allowance = constant->abs().mul(kMostCancellation);
      shift = shift.defined() ? shift.add(*constant) : *constant;
    }
    if ((scale.defined() && scale.numel() > largest_constant) ||
        (shift.defined() && shift.numel() > largest_constant)) {
      return decline("the constants vary along different axes");
    }
    return {};
  }
};

class FuseAddMul final : public ForwardPass {
  const Pattern x_ = is_var();

  static Pattern times(const Pattern& x) {
    return is_op(Op::Mul, {x, is_const()}).where("normalized", has_constant_right);
  }
  static Pattern plus(const Pattern& x) {
    return is_op(Op::Add, {x, is_const()}).where("normalized", has_constant_right);
  }
  static bool has_constant_right(const Value& value) { return value.producer()->operand(1)->is_constant(); }

  Pattern pattern() const override {
    return times(times(x_)) | plus(plus(x_)) | times(plus(times(x_))) | plus(times(plus(x_)));
  }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    Chain chain;
    at::TensorOptions options = options_for(match.root_expr(), *match.root());
    for (const Expr* step : match.exprs()) {
      if (const Checked<> appended = chain.append(*step); !appended) return appended.why();
      if (options.device().is_cpu()) options = options_for(*step, *match.root());
    }
    if (chain.moved.defined() && !follows_layer(match.root_expr()) &&
        chain.moved.gt(chain.allowance).any().item<bool>())
      return decline("a shift is so large beside what follows it that moving it would lose digits");
    Value* result = match[x_];
    for (const auto& [op, doubles] : {std::pair{Op::Mul, chain.scale}, std::pair{Op::Add, chain.shift}}) {
      if (!doubles.defined()) continue;
      const Checked<Value*> operand = make_operand(doubles, options, rewriter);
      if (!operand) return operand.why();
      result = rewriter.create(op, {result, *operand});
    }
    return rewriter.replace(match.root(), result);
  }
};

TRACEFOLD_REGISTER_PASS(FuseAddMul,
                        {.summary = "Turns a chain of constant adds and multiplies into one scale and one shift",
                         .example = "(x * 2 + 1) * 3  =>  x * 6 + 3",
                         .required = {"AttrToConstant", "NormElemWise"},
                         .after = {"RecognizeActivations"}});

}  // namespace
}  // namespace tracefold
