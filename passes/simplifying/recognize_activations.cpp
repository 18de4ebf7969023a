#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/constants.h>
#include <tracefold/passes/common/polynomial.h>

#include <cmath>
#include <numbers>

namespace tracefold {
namespace {

constexpr int kMostSteps = 4;

// `outer * op(inner * x)`
struct Activation {
  Op op;
  double outer = 1;
  Attrs attrs;
  double inner = 1;
};

// `coefficient * factors[0] * factors[1]...`
struct Product {
  double coefficient = 1;
  Values factors;

  void gather(const Expr& multiply, int depth = 0) {
    for (Value* operand : multiply.operands()) {
      const Expr* inner = operand->produced_by(Op::Mul);
      if (const auto number = operand->immediate()) {
        coefficient *= *number;
      } else if (inner != nullptr && operand->uses().size() == 1 && depth < kMostSteps) {
        gather(*inner, depth + 1);
      } else {
        factors.push_back(operand);
      }
    }
  }
};

// The operand of an add or a multiply by an immediate, or null.
Value* before_immediate(const Value& value) {
  const Expr* expr = value.producer();
  const bool is_step =
      expr != nullptr && (expr->op() == Op::Add || expr->op() == Op::Mul) && expr->operand(1)->is_immediate();
  return is_step ? expr->operand(0) : nullptr;
}

// clamp(h * (x / 6 + 1 / 2), 0, h) = h * hardsigmoid(x). Returns h.
std::optional<double> hardsigmoid_height(const Value& gate, const Value& x) {
  const Expr* clamp = gate.produced_by(Op::Clamp);
  if (clamp == nullptr) return std::nullopt;
  const auto [min, max] = clamp->attrs<ClampAttrs>();
  const bool fits = min == 0 && max > 0 && std::isfinite(max) &&
                    is_near(as_polynomial(*clamp->operand(0), x), {max / 2, max / 6});
  return fits ? std::optional(max) : std::nullopt;
}

// x * c * (1 + erf(x / sqrt(2))), or the same with the approximation by tanh.
std::optional<Activation> as_gelu(const Value& gate, const Value& x) {
  const Value* core = &gate;
  for (int step = 0; step < kMostSteps && before_immediate(*core) != nullptr; ++step)
    core = before_immediate(*core);
  const Expr* curve = core->producer();
  const auto line = as_polynomial(gate, *core);
  if (curve == nullptr || curve->operands().size() != 1 || !line || !is_near((*line)[0], (*line)[1]))
    return std::nullopt;
  const auto argument = as_polynomial(*curve->operand(0), x);
  constexpr double kRootOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const bool is_exact = curve->op() == Op::Erf && is_near(argument, {0, 1 / std::numbers::sqrt2});
  const bool is_tanh =
      curve->op() == Op::Tanh && is_near(argument, {0, kRootOfTwoOverPi, 0, 0.044715 * kRootOfTwoOverPi});
  if (!is_exact && !is_tanh) return std::nullopt;
  return Activation{Op::Gelu, 2 * (*line)[0], GeluAttrs{is_tanh}};
}

// What `x * gate` is.
std::optional<Activation> as_gated(const Value& gate, const Value& x) {
  const Expr* expr = gate.producer();
  if (expr == nullptr) return std::nullopt;
  if (expr->op() == Op::Hardsigmoid && expr->operand(0) == &x) return Activation{Op::Hardswish};
  if (const auto height = hardsigmoid_height(gate, x)) return Activation{Op::Hardswish, *height};
  if (expr->op() == Op::Sigmoid) {
    const double slope = as_polynomial(*expr->operand(0), x).value_or(Cubic{})[1];
    if (slope == 0 || as_polynomial(*expr->operand(0), x) != Cubic{0, slope}) return std::nullopt;
    return Activation{Op::Silu, 1 / slope, {}, slope};
  }
  const Expr* softplus = expr->op() == Op::Tanh ? expr->operand(0)->produced_by(Op::Softplus) : nullptr;
  if (softplus != nullptr && softplus->operand(0) == &x) return Activation{Op::Mish};
  return as_gelu(gate, x);
}

// The bounds of a clamp, or of a min or a max with an immediate.
std::optional<ClampAttrs> bounds_of(const Expr* expr) {
  if (expr != nullptr && expr->op() == Op::Clamp) return expr->attrs<ClampAttrs>();
  if (expr == nullptr || (expr->op() != Op::Min && expr->op() != Op::Max) ||
      !expr->operand(0)->facts().is_floating())
    return std::nullopt;
  const double bound = expr->operand(1)->immediate().value_or(NAN);
  if (!std::isfinite(bound)) return std::nullopt;
  return expr->op() == Op::Min ? ClampAttrs{-kInfinity, bound} : ClampAttrs{bound, kInfinity};
}

class RecognizeActivations final : public Pass {
  Direction direction() const override { return Direction::ConsumersFirst; }

  Outcome visit(Expr& expr, Rewriter& rewriter) override {
    if (const auto bounds = bounds_of(&expr)) return visit_clamp(expr, *bounds, rewriter);
    if (expr.op() != Op::Mul) return Outcome::ignored();
    Product product;
    product.gather(expr);
    if (product.factors.size() == 1)
      return visit_hardsigmoid(expr, product.factors[0], product.coefficient, rewriter);
    for (size_t i = 0; product.factors.size() == 2 && i < 2; ++i) {
      if (auto activation = as_gated(*product.factors[1 - i], *product.factors[i])) {
        activation->outer *= product.coefficient;
        return replace(expr, *product.factors[1 - i], product.factors[i], *activation, rewriter);
      }
    }
    return Outcome::ignored();
  }

  static Outcome visit_clamp(Expr& expr, ClampAttrs bounds, Rewriter& rewriter) {
    Value* x = expr.operand(0);
    if (const auto inner = bounds_of(x->producer()); inner && x->uses().size() == 1 && x->facts().is_floating()) {
      bounds = {std::clamp(inner->min, bounds.min, bounds.max), std::clamp(inner->max, bounds.min, bounds.max)};
      x = x->producer()->operand(0);
    } else if (expr.op() == Op::Clamp) {
      return visit_hardsigmoid(expr, expr.result(), 1, rewriter);
    }
    rewriter.keeps_rounding();
    return rewriter.replace(expr.result(), rewriter.create(Op::Clamp, {x}, bounds));
  }

  static Outcome visit_hardsigmoid(Expr& root, Value* gate, double coefficient, Rewriter& rewriter) {
    Value* x = gate->produced_by(Op::Clamp) != nullptr ? before_immediate(*gate->producer()->operand(0)) : nullptr;
    for (int step = 0; step < kMostSteps && x != nullptr; ++step, x = before_immediate(*x)) {
      if (const auto height = hardsigmoid_height(*gate, *x))
        return replace(root, *gate, x, {Op::Hardsigmoid, *height * coefficient}, rewriter);
    }
    return Outcome::ignored();
  }

  static Outcome replace(Expr& root, const Value& gate, Value* x, const Activation& activation,
                         Rewriter& rewriter) {
    constexpr double kRounding = 1e-7;
    if (const Checked<> floating = check_floating(*x); !floating) return floating.why();
    if (!std::isfinite(activation.outer)) return decline("a constant is not finite");
    if (gate.producer() != &root) rewriter.absorb(*gate.producer());
    const auto times = [&](Value* value, double factor) {
      return std::abs(factor - 1) < kRounding ? value
                                              : rewriter.create(Op::Mul, {value, rewriter.constant(factor)});
    };
    return rewriter.replace(
        root.result(),
        times(rewriter.create(activation.op, {times(x, activation.inner)}, activation.attrs), activation.outer));
  }
};

TRACEFOLD_REGISTER_PASS(
    RecognizeActivations,
    {.summary = "Finds hardswish, hardsigmoid, SiLU, mish, GELU and clamps that are spelled out in arithmetic",
     .example = "x * clamp(x + 3, 0, 6) / 6  =>  hardswish(x)",
     .required = {"AttrToConstant", "NormElemWise"},
     .after = {"EliminateNoOps"}});

}  // namespace
}  // namespace tracefold
