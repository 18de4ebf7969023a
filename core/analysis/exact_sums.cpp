#include <tracefold/core/analysis/exact_sums.h>

#include <tracefold/core/analysis/filters.h>
#include <tracefold/core/analysis/reach.h>
#include <tracefold/core/analysis/sensitivity.h>
#include <tracefold/core/analysis/ties.h>
#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ops/op_info.h>

namespace tracefold {
namespace {

// Any other layer adds a bias to sums that it has rounded, which hides what was exact before it.
bool keeps_exact(const Expr& layer) {
  const Value& bias = *layer.operand(2);
  return !bias.is_constant_tensor() || !bias.tensor().any().item<bool>() || counts(layer);
}

// Whether it may be huge, as `1 / (count + 1e-8)` is, so that a product with it is a division in disguise.
bool is_inverse(const Value& value, int steps = 4) {
  const Expr* source = value.producer();
  if (source == nullptr || steps == 0) return false;
  const auto is_from_inverse = [&](const Value* operand) { return is_inverse(*operand, steps - 1); };
  return is_singular(*source) || (has_trait(*source, Trait::Elementwise | Trait::View) &&
                                  std::ranges::any_of(source->operands(), is_from_inverse));
}

bool sees_exactness(const Expr& expr) {
  const bool divides = expr.op() == Op::Mul && (is_inverse(*expr.operand(0)) || is_inverse(*expr.operand(1)));
  return divides || is_singular(expr) || is_step(expr);
}

}  // namespace

std::vector<ExactLayer> find_exact_sums(const Graph& graph) {
  const std::vector<const Expr*> watchers = trace_back(
      graph, [](const Expr& expr) { return sees_exactness(expr) ? expr.operands() : Values(); },
      [](const Expr& expr) { return has_trait(expr, Trait::Layer) && !keeps_exact(expr); });
  const std::vector<const Expr*> tie_watchers = find_tie_watchers(graph);
  std::vector<ExactLayer> layers;
  for (Expr* expr : graph.exprs()) {
    if (!suits_winograd(*expr)) continue;
    if (const Expr* watcher = watchers[expr->result()->id()]) {
      layers.emplace_back(expr, fmt::format("its result reaches {}, which can tell a zero from a rounding error",
                                            describe(*watcher)));
    } else if (const Expr* judge = tie_watchers[expr->result()->id()]) {
      layers.emplace_back(expr, fmt::format("its result reaches {}, which can tell whether two pixels are equal",
                                            describe(*judge)));
    } else if (counts(*expr)) {
      layers.emplace_back(expr, "its weights give exact sums, such as counts");
    }
  }
  return layers;
}

}  // namespace tracefold
