#include <tracefold/core/aten/spell_out.h>

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/aten/speller.h>
#include <tracefold/core/ir/copy.h>
#include <tracefold/core/ops/op_table.h>

#include <unordered_set>

namespace tracefold {
namespace {

// An activation may overwrite its operand, and so save an allocation, when nothing else can see that memory.
bool may_overwrite_operand(const Expr& expr) {
  if (!has_trait(expr, Trait::Activation)) return false;
  const Value& x = *expr.operand(0);
  const Expr* producer = x.producer();
  return producer != nullptr && producer->parent() == expr.parent() && x.uses().size() == 1 && !x.pins().any() &&
         x.facts().is_floating() &&
         (has_trait(*producer, Trait::Layer | Trait::Sums) || producer->op() == Op::BatchNorm);
}

// Empty for the structural ops, which stay.
Values spell(Graph& graph, Expr& expr, bool in_place) {
  const OpDefinition& definition = definition_of(expr.op());
  Speller speller(graph, expr, in_place);
  if (definition.spell_out_results != nullptr) return definition.spell_out_results(speller);
  if (definition.spell_out != nullptr) return {definition.spell_out(speller)};
  if (definition.info.aten.empty()) return {};
  return {speller.activation(std::string(definition.info.aten), {expr.operands().begin(), expr.operands().end()})};
}

void replace_by_calls(Graph& graph, Expr& expr, bool in_place) {
  const Values results = spell(graph, expr, in_place);
  if (results.empty()) return;
  for (size_t i = 0; i < results.size(); ++i) {
    if (expr.op() != Op::Identity) Graph::set_pins(results[i], expr.results()[i]->pins());
    Graph::replace_uses(expr.results()[i], results[i]);
  }
  graph.erase(&expr);
}

}  // namespace

void spell_out(Graph& graph) {
  for (Expr* expr : graph.exprs(Nesting::ControlFlow)) {
    if (expr->op() == Op::Fused) unfuse(graph, expr);
  }
  const std::vector<Expr*> exprs = graph.exprs();
  // Decided first, because spelling hides the traits of producers.
  std::unordered_set<const Expr*> in_place;
  for (const Expr* expr : exprs) {
    if (may_overwrite_operand(*expr)) in_place.insert(expr);
  }
  for (Expr* expr : exprs) replace_by_calls(graph, *expr, in_place.contains(expr));
}

void spell_out(Graph& graph, Expr& expr) { replace_by_calls(graph, expr, /*in_place=*/false); }

ExprSpec call_of(Graph& graph, const std::string& name, Values operands) {
  const auto callee = Callee::get(name);
  const c10::FunctionSchema& schema = *callee->schema();
  while (operands.size() < schema.arguments().size()) {
    operands.push_back(graph.constant(schema.arguments()[operands.size()].default_value().value_or(c10::IValue())));
  }
  ExprSpec spec{Op::Opaque, std::move(operands), OpaqueAttrs{callee}, {}};
  for (const c10::Argument& result : schema.returns()) spec.result_types.push_back(result.type());
  return spec;
}

}  // namespace tracefold
