#include <tracefold/passes/common/moments.h>

namespace tracefold {
namespace {

bool averages_last_axis(const Expr& expr) {
  if (expr.op() == Op::GlobalPool) return expr.attrs<GlobalPoolAttrs>() == GlobalPoolAttrs{1, false};
  if (expr.op() != Op::Mean) return false;
  const auto& [axes, keep_axes] = expr.attrs<ReduceAttrs>();
  return keep_axes && axes.size() == 1 && expr.operand(0)->shape().from_end(axes.front()) == -1;
}

}  // namespace

Pattern is_mean_of(const Pattern& x) { return is_expr("a mean over the last axis", averages_last_axis, {x}); }

Pattern is_over_root_mean_square(const Pattern& x, const Pattern& epsilon) {
  const Pattern squared =
      is_op(Op::Pow, {x}).with<PowAttrs>("a square", [](const PowAttrs& pow) { return pow.exponent == 2; });
  const Pattern variance = is_mean_of(squared | x * x) + epsilon;
  return x / is_op(Op::Sqrt, {variance}) | x * is_op(Op::Rsqrt, {variance});
}

}  // namespace tracefold
