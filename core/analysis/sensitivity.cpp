#include <tracefold/core/analysis/sensitivity.h>

#include <tracefold/core/analysis/reach.h>
#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ops/op_info.h>

#include <cmath>

namespace tracefold {
namespace {

// An op such as `sum` converts its operand first if it is given a dtype.
bool is_given_integer_dtype(const Expr& expr) {
  const Value* dtype = argument_named(expr, "dtype");
  return dtype != nullptr && dtype->is_immediate() && !has_property(expr, Property::ReadsOnlyOptions) &&
         c10::isIntegralType(dtype->constant().toScalarType(), /*includeBool=*/true);
}

// Rounding does not make a value infinite. A decomposed attention looks for masked rows in this way.
bool compares_with_infinity(const Expr& expr) {
  if (!calls_aten(expr, "eq ne")) return false;
  const Value& other = *expr.operands().back();
  return other.is_immediate() && other.constant().isDouble() && std::isinf(other.constant().toDouble());
}

// As in `x.new_zeros(sizes)`. The number that `new_full` fills with must be a constant.
bool takes_no_numbers(const Expr& expr) {
  const Value* filler = argument_named(expr, "fill_value");
  return has_property(expr, Property::ReadsOnlyOptions) && (filler == nullptr || filler->is_constant());
}

}  // namespace

bool follows_layer(const Expr& expr) {
  constexpr int kMostSteps = 8;
  const Expr* source = &expr;
  for (int step = 0; step < kMostSteps && source != nullptr && !source->operands().empty(); ++step) {
    if (has_weight(*source) || source->op() == Op::Fused) return true;
    source = source->operand(0)->producer();
  }
  return false;
}

bool is_step(const Expr& expr) {
  if (compares_with_infinity(expr)) return false;
  if (expr.op() == Op::FakeQuantize) return !follows_layer(expr);  // Then it has no exact ties.
  if (expr.op() == Op::Cast || has_property(expr, Property::Converts))
    return !expr.results().empty() && !expr.result()->facts().is_floating();
  if (has_property(expr, Property::Divides)) return expr.operands().size() > 2 && !expr.operand(2)->is_none();
  return expr.op() == Op::Threshold || has_property(expr, Property::Discontinuous) ||
         has_property(expr, Property::Quantizes) || is_given_integer_dtype(expr);
}

bool is_singular(const Expr& expr) {
  if (expr.op() == Op::Div || has_property(expr, Property::Divides)) return !expr.operand(1)->is_constant();
  if (expr.op() == Op::Pow) return expr.attrs<PowAttrs>().exponent < 1;
  return expr.op() == Op::Sqrt || expr.op() == Op::Rsqrt || has_property(expr, Property::Singular);
}

Sensitivity::Sensitivity(const Graph& graph)
    : discontinuities_(trace_back(
          graph, [](const Expr& expr) { return is_step(expr) ? expr.operands() : Values(); },
          [](const Expr& expr) {
            return has_weight(expr) || compares_with_infinity(expr) || takes_no_numbers(expr);
          })) {}

void Sensitivity::inherit(const Value& from, const Value& to) {
  const Expr* discontinuity = discontinuity_after(from);
  if (discontinuity == nullptr || to.is_constant()) return;
  if (to.id() >= discontinuities_.size()) discontinuities_.resize(to.id() + 1);
  discontinuities_[to.id()] = discontinuity;
}

}  // namespace tracefold
