#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/constants.h>

#include <cmath>

namespace tracefold {
namespace {

bool is_power_of_two(const Value& constant) {
  int exponent = 0;
  return std::abs(std::frexp(constant.immediate().value_or(0), &exponent)) == 0.5;
}

// The constant as an immediate, if that changes nothing about the result's shape.
Value* simplest(Value* constant, const Value& x, Rewriter& rewriter) {
  if (!is_real_tensor(*constant) || constant->tensor().numel() != 1 ||
      constant->tensor().dim() > x.shape().min_rank())
    return constant;
  const auto number = constant->tensor().item<double>();
  return std::isnan(number) ? constant : rewriter.constant(number);
}

class NormElemWise final : public ForwardPass {
  const Pattern x_ = is_var().where("a tensor of reals", [](const Value& x) {
    return x.facts().is_tensor() && (x.facts().is_floating() || !x.facts().dtype);
  });
  const Pattern constant_ = is_const();

  Pattern pattern() const override {
    const auto is_arithmetic = [](const Expr& expr) {
      return expr.op() >= Op::Add && expr.op() <= Op::WeightedSum;
    };
    return is_expr("arithmetic", is_arithmetic, {x_, constant_}) |
           is_expr("arithmetic", is_arithmetic, {constant_, x_}) | -x_;
  }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    const Expr& expr = match.root_expr();
    Value* x = match[x_];
    const bool is_reversed = expr.operand(0) != x;
    const bool only_moves = has_trait(expr, Trait::Commutative) || (expr.op() == Op::Div && is_reversed);
    Value* constant = match.has(constant_) ? simplest(match[constant_], *x, rewriter) : rewriter.constant(-1.0);
    if (only_moves && constant == expr.operand(expr.op() == Op::Div ? 0 : 1)) return Outcome::ignored();
    if (const Checked<> kept = check_keeps_dtype(expr, *x); !kept) return kept.why();

    if (expr.op() == Op::Div && is_reversed)
      return rewriter.replace(match.root(), rewriter.create(Op::Div, {constant, x}));
    if (expr.op() != Op::WeightedSum && (expr.op() != Op::Div || is_power_of_two(*constant)))
      rewriter.keeps_rounding();
    if (only_moves || expr.op() == Op::Neg) {
      return rewriter.replace(match.root(), rewriter.create(only_moves ? expr.op() : Op::Mul, {x, constant}));
    }
    return to_add_or_multiply(expr, x, *constant, rewriter);
  }

  // For a division by the constant, a subtraction or a weighted sum.
  static Outcome to_add_or_multiply(const Expr& expr, Value* x, const Value& constant, Rewriter& rewriter) {
    const Checked<at::Tensor> doubles = read_doubles(constant);
    if (!doubles) return doubles.why();
    auto [of_x, of_constant] =
        expr.op() == Op::WeightedSum ? expr.attrs<WeightedSumAttrs>() : WeightedSumAttrs{1, -1};
    if (expr.operand(0) != x) std::swap(of_x, of_constant);
    const bool divides = expr.op() == Op::Div;
    const Checked<Value*> operand =
        make_operand(divides ? doubles->reciprocal() : doubles->mul(of_constant), options_for(expr, *x), rewriter);
    if (!operand) return operand.why();
    if (of_x != 1) x = rewriter.create(Op::Mul, {x, rewriter.constant(of_x)});
    return rewriter.replace(expr.result(), rewriter.create(divides ? Op::Mul : Op::Add, {x, *operand}));
  }
};

TRACEFOLD_REGISTER_PASS(
    NormElemWise,
    {.summary = "Writes arithmetic with a constant as an add or a multiply, with the constant on the right",
     .example = "1 - x / 4  =>  x * 0.25 * -1 + 1",
     .after = {"ConstantFold"}});

}  // namespace
}  // namespace tracefold
