#include <tracefold/passes/int8/integer_region.h>

#include <tracefold/passes/common/fusion.h>
#include <tracefold/passes/common/layer.h>

namespace tracefold {
namespace {

bool is_plain(const Value* value) {
  return !value->is_constant() && value->facts().dtype == at::kFloat && !value->pins().any();
}

bool carries_bytes(const Expr& expr) {
  const bool computes =
      has_trait(expr, Trait::Sums | Trait::Activation) || expr.op() == Op::Mul || expr.op() == Op::BatchNorm;
  const bool moves = keeps_range(expr) || expr.op() == Op::Concat || expr.op() == Op::FakeQuantize;
  return (computes || moves) && std::ranges::all_of(expr.results(), is_plain);
}

const Expr* sole_source(const Value& value) { return value.uses().size() == 1 ? value.producer() : nullptr; }

// Whether an add of this value can run as a layer writes it.
bool takes_addend(const Value* value) {
  const Expr* source = sole_source(*value);
  if (source != nullptr && has_trait(*source, Trait::Activation)) source = sole_source(*source->operand(0));
  return source != nullptr && has_trait(*source, Trait::Layer);
}

}  // namespace

Checked<> check_quantizable(Expr& layer) {
  if (layer.parent()->owner() != nullptr) return decline("it lies in a branch or a loop");
  if (const Checked<Layer> known = Layer::of(layer); !known) return known.why();
  if (layer.operand(1)->facts().dtype != at::kFloat) return decline("its weight is not f32");
  if (layer.operand(0)->is_constant()) return decline("its input is a constant");
  return {};
}

bool is_dynamic(const Expr& layer) { return layer.op() == Op::Linear && layer.operand(0)->shape().rank() != 2; }

bool keeps_range(const Expr& expr) {
  return expr.op() == Op::MaxPool || expr.op() == Op::AvgPool || expr.op() == Op::GlobalPool ||
         (has_trait(expr, Trait::View) && expr.callee() == nullptr && expr.op() != Op::Cast);
}

IntegerRegion::IntegerRegion(const Graph& graph, const std::function<bool(const Expr&)>& stays_float) {
  const std::vector<Expr*> exprs = graph.body().exprs();
  std::unordered_set<const Expr*> layers;
  std::unordered_set<const Value*> after_layer;
  const auto is_in = [](const std::unordered_set<const Value*>& set, const Values& values) {
    return std::ranges::any_of(values, [&](const Value* value) { return set.contains(value); });
  };
  for (Expr* expr : exprs) {
    if (stays_float(*expr)) continue;
    if (has_trait(*expr, Trait::Layer) && !is_dynamic(*expr) && check_quantizable(*expr)) layers.insert(expr);
    if (layers.contains(expr) || (carries_bytes(*expr) && is_in(after_layer, expr->operands()))) {
      after_layer.insert(expr->results().begin(), expr->results().end());
    }
  }
  std::unordered_set<const Value*> before_layer;
  for (const Expr* expr : exprs | std::views::reverse) {
    if (layers.contains(expr)) {
      before_layer.insert(expr->operand(0));
      operands_.emplace(expr, 0);
    } else if (!has_trait(*expr, Trait::Layer) && is_in(after_layer, expr->results()) &&
               is_in(before_layer, expr->results())) {
      before_layer.insert(expr->operands().begin(), expr->operands().end());
      if (expr->op() != Op::FakeQuantize) add(*expr);
    }
  }
}

void IntegerRegion::add(const Expr& reader) {
  const Expr* source = sole_source(*reader.operand(0));
  if (has_trait(reader, Trait::Activation) && source != nullptr && has_epilogue(*source)) return;
  const Values& operands = reader.operands();
  const bool is_residual = reader.op() == Op::Add && std::ranges::none_of(operands, &Value::is_constant);
  const auto* const in_epilogue = is_residual ? std::ranges::find_if(operands, takes_addend) : operands.end();
  for (size_t slot = 0; slot < operands.size(); ++slot) {
    if (is_plain(operands[slot]) && &operands[slot] != in_epilogue) operands_.emplace(&reader, slot);
  }
}

}  // namespace tracefold
