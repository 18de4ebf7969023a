#include <tracefold/passes/common/polynomial.h>

#include <algorithm>
#include <cmath>

namespace tracefold {
namespace {

constexpr int kDeepest = 8;

std::optional<Cubic> multiply(const Cubic& a, const Cubic& b) {
  Cubic product{};
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i + j >= product.size()) return std::nullopt;
      product[i + j] += a[i] * b[j];
    }
  }
  return product;
}

std::optional<Cubic> expand(const Value& value, const Value& x, int depth) {
  if (&value == &x) return Cubic{0, 1};
  if (const auto number = value.immediate()) return Cubic{*number};
  const Expr* expr = value.producer();
  if (expr == nullptr || depth == kDeepest ||
      (expr->op() != Op::Add && expr->op() != Op::Mul && expr->op() != Op::Pow))
    return std::nullopt;
  auto left = expand(*expr->operand(0), x, depth + 1);
  if (!left) return std::nullopt;
  if (expr->op() == Op::Pow) {
    const double exponent = expr->attrs<PowAttrs>().exponent;
    const auto square = multiply(*left, *left);
    if (exponent == 3 && square) return multiply(*square, *left);
    return exponent == 2 ? square : std::nullopt;
  }
  const auto right = expand(*expr->operand(1), x, depth + 1);
  if (!right) return std::nullopt;
  if (expr->op() == Op::Mul) return multiply(*left, *right);
  std::ranges::transform(*left, *right, left->begin(), std::plus());
  return left;
}

}  // namespace

std::optional<Cubic> as_polynomial(const Value& value, const Value& x) { return expand(value, x, 0); }

bool is_near(double a, double b) {
  constexpr double kTolerance = 1e-5;
  return std::abs(a - b) <= kTolerance * std::abs(b);
}

bool is_near(const std::optional<Cubic>& a, const Cubic& b) {
  return a && std::ranges::equal(*a, b, [](double x, double y) { return is_near(x, y); });
}

}  // namespace tracefold
