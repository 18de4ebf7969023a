#include <tracefold/core/import/branches.h>

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ir/copy.h>

#include <algorithm>

namespace tracefold {
namespace {

void map_reads_to_themselves(const Block& block, Copier& copier) {
  std::vector<Expr*> exprs = block.exprs();
  exprs.push_back(block.terminator());
  for (const Expr* expr : exprs) {
    for (Value* operand : expr->operands()) copier.map(operand, operand);
    for (const Block* inner : expr->blocks()) map_reads_to_themselves(*inner, copier);
  }
}

Values take_branch(Graph& graph, Expr& branch) {
  const Block& taken = *branch.blocks()[branch.operand(0)->constant().toBool() ? 0 : 1];
  // A branch also widens types, as from a tensor to an optional one.
  const auto has_same_type = [](const Value* a, const Value* b) { return *a->facts().type == *b->facts().type; };
  if (!std::ranges::equal(taken.outputs(), branch.results(), has_same_type)) return {};
  Copier copier(graph);
  map_reads_to_themselves(taken, copier);
  for (const Expr* expr : taken.exprs()) copier.copy(*expr, &branch);
  Values outputs;
  for (const Value* output : taken.outputs()) outputs.push_back(copier[output]);
  return outputs;
}

Values evaluate_test(Graph& graph, const Expr& expr) {
  if (expr.callee()->is_aten("dim")) {
    const auto rank = expr.operand(0)->shape().rank();
    return rank ? Values{graph.constant(*rank)} : Values{};
  }
  const auto is_plain = [](const Value* operand) {
    return operand->is_constant() && operand->constant().isScalar();
  };
  if (!expr.callee()->is_aten("eq ne lt le gt ge __not__") || !expr.callee()->is_callable() ||
      !std::ranges::all_of(expr.operands(), is_plain)) {
    return {};
  }
  Stack stack;
  for (const Value* operand : expr.operands()) stack.push_back(operand->constant());
  expr.callee()->call(stack);
  return {graph.constant(stack.front())};
}

}  // namespace

bool decide(Graph& graph, Expr& expr) {
  const bool is_decided_branch = expr.op() == Op::If && expr.operand(0)->is_constant();
  if (!is_decided_branch && (expr.callee() == nullptr || expr.results().empty())) return false;
  const Values outcome = is_decided_branch ? take_branch(graph, expr) : evaluate_test(graph, expr);
  if (outcome.size() != expr.results().size()) return false;
  for (size_t i = 0; i < outcome.size(); ++i) Graph::replace_uses(expr.results()[i], outcome[i]);
  graph.erase(&expr);
  return true;
}

}  // namespace tracefold
