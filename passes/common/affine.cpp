#include <tracefold/passes/common/affine.h>

#include <tracefold/passes/common/constants.h>

#include <array>
#include <cmath>

namespace tracefold {
namespace {

Checked<PerAxis> read_operand(const Value& constant, const Value& x, Rewriter& rewriter) {
  const Checked<at::Tensor> doubles = read_doubles(constant);
  if (!doubles) return doubles.why();
  if (doubles->dim() > x.shape().min_rank()) {
    if (x.shape().open) return decline("the rank of {} is unknown; an example would help", describe(x));
    return decline("the constant adds axes to {}", describe(x));
  }
  int64_t axis = 0;
  for (int64_t candidate = -doubles->dim(); candidate < 0; ++candidate) {
    if (doubles->size(candidate) == 1) continue;
    if (axis != 0) return decline("the constant varies along several axes");
    axis = candidate;
  }
  if (axis != 0 && !rewriter.assume_size(x, axis, doubles->numel())) {
    if (x.shape().at(axis) == 1) return decline("the constant widens {}", describe(x));
    return decline("the constant may widen {}, whose size along its axis is not proven", describe(x));
  }
  return PerAxis::of(*doubles, axis);
}

// (x - mean) / sqrt(variance + epsilon) * weight + bias
Checked<Affine> read_batch_norm(const Expr& norm) {
  const Value& x = *norm.operand(0);
  if (norm.operand(3)->is_none()) return decline("it has no running statistics");
  const auto axis = x.shape().from_end(1);
  if (!axis) return decline("the rank of {} is unknown; an example would help", describe(x));

  std::array<PerAxis, 4> parameters{1, 0, 0, 1};
  const Dim channels = norm.operand(3)->shape().at(-1);
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (norm.operand(i + 1)->is_none()) continue;
    const Checked<at::Tensor> doubles = read_doubles(*norm.operand(i + 1));
    if (!doubles) return doubles.why();
    if (doubles->numel() != channels) return decline("its parameters differ in size");
    parameters.at(i) = PerAxis::of(*doubles, *axis);
  }
  const auto& [weight, bias, mean, variance] = parameters;
  std::vector<double> factors;
  for (int64_t i = 0; i < channels; ++i)
    factors.push_back(weight[i] / std::sqrt(variance[i] + norm.attrs<BatchNormAttrs>().epsilon));
  const PerAxis scale(std::move(factors), *axis);
  if (!scale.all([](double factor) { return std::isfinite(factor); })) return decline("its scale is not finite");
  return Affine{scale, bias + (mean * scale * -1)};
}

}  // namespace

Checked<Affine> Affine::of(const Expr& expr, Rewriter& rewriter) {
  if (const Checked<> kept = check_keeps_dtype(expr, *expr.operand(0)); !kept) return kept.why();
  if (expr.op() == Op::BatchNorm) return read_batch_norm(expr);
  const Checked<PerAxis> constant = read_operand(*expr.operand(1), *expr.operand(0), rewriter);
  if (!constant) return constant.why();
  return expr.op() == Op::Mul ? Affine{.scale = *constant} : Affine{.shift = *constant};
}

bool is_affine(const Expr& expr) {
  return expr.op() == Op::BatchNorm || ((expr.op() == Op::Mul || expr.op() == Op::Add) &&
                                        !expr.operand(0)->is_constant() && expr.operand(1)->is_constant());
}

Pattern is_affine(const Pattern& x) {
  return is_expr("a batch norm, or arithmetic with a constant", [](const Expr& expr) { return is_affine(expr); },
                 {x});
}

}  // namespace tracefold
