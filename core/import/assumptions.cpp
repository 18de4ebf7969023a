#include <tracefold/core/import/assumptions.h>

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/import/guards.h>
#include <tracefold/core/ops/op_info.h>

#include <map>
#include <ranges>
#include <set>

namespace tracefold {
namespace {

bool is_assumption(const Expr& expr) {
  const Expr* raise = raise_in(expr);
  return raise != nullptr && raise->operand(0)->constant().isString() &&
         raise->operand(0)->constant().toStringRef().starts_with(kAssumption);
}

bool is_arithmetic(const Expr& expr) {
  const auto is_number = [](const Value* value) {
    return value->facts().type->isSubtypeOf(*c10::NumberType::get()) || value->facts().type == c10::BoolType::get();
  };
  return expr.callee() != nullptr && expr.callee()->is_callable() && !has_effect(expr) &&
         expr.results().size() == 1 && is_number(expr.result()) && std::ranges::all_of(expr.operands(), is_number);
}

// A copy serves an inner block, since what it learns there holds only inside.
class Simplifier {
 public:
  Simplifier(Graph& graph, std::set<Expr*>& replaced) : graph_(&graph), replaced_(&replaced) {}

  void run(const Block& block) {
    note_sizes(block.inputs());
    for (Expr* expr : block.exprs()) {
      if (is_assumption(*expr)) {
        simplify(*expr);
        continue;
      }
      for (const Block* inner : expr->blocks()) Simplifier(*this).run(*inner);
      note_sizes(expr->results());
    }
  }

 private:
  void note_sizes(const Values& values) {
    for (Value* value : values) {
      for (int64_t axis = -value->shape().min_rank(); axis < 0 && value->facts().is_tensor(); ++axis)
        holders_.try_emplace(value->shape().at(axis), value, axis);
    }
  }

  void simplify(Expr& guard) {
    Value* is_broken = simplest(guard.operand(0), guard);
    const bool is_proven =
        is_broken->is_constant() ? !is_broken->constant().toBool() : !checked_.insert(is_broken).second;
    is_proven ? graph_->erase(&guard) : Graph::set_operand(&guard, 0, is_broken);
  }

  // Numbers that are proven equal become one value.
  Value* simplest(Value* number, Expr& before) {
    Expr* source = number->producer();
    if (source == nullptr || (source->op() != Op::Size && !is_arithmetic(*source))) return number;
    if (const auto known = simplest_.find(number); known != simplest_.end()) return known->second;
    replaced_->insert(source);
    return simplest_[number] = source->op() == Op::Size ? size(*source, before) : arithmetic(*source, before);
  }

  Value* size(const Expr& read, Expr& before) {
    const Dim dim = read.operand(0)->shape().at(read.attrs<AxisAttrs>().axis);
    if (is_number(dim)) return graph_->constant(dim);
    if (dim == kUnknownDim || !holders_.contains(dim)) return read.result();
    Value*& made = sizes_[dim];
    const auto [holder, axis] = holders_.at(dim);
    return made != nullptr ? made
                           : (made = insert(before, {Op::Size, {holder}, AxisAttrs{axis}, {c10::IntType::get()}}));
  }

  Value* arithmetic(const Expr& expr, Expr& before) {
    std::vector<Value*> operands;
    for (Value* operand : expr.operands()) operands.push_back(simplest(operand, before));
    const bool is_reflexive =
        operands.size() == 2 && operands[0] == operands[1] && operands[0]->facts().type != c10::FloatType::get();
    if (is_reflexive && expr.callee()->is_aten("eq le ge ne lt gt"))
      return graph_->constant(expr.callee()->is_aten("eq le ge"));
    // A division by zero is for the call to report.
    const bool divides_by_zero =
        operands.size() == 2 && operands[1]->immediate() == 0 && expr.callee()->is_aten("floordiv remainder");
    if (std::ranges::all_of(operands, &Value::is_constant) && !divides_by_zero) {
      Stack stack;
      for (const Value* operand : operands) stack.push_back(operand->constant());
      expr.callee()->call(stack);
      return graph_->constant(stack.front());
    }
    Value*& made = calls_[{expr.callee(), operands}];
    return made != nullptr ? made
                           : (made = insert(before, ExprSpec::like(expr, {operands.begin(), operands.end()})));
  }

  Value* insert(Expr& before, ExprSpec spec) {
    return (*replaced_->insert(graph_->insert(&before, std::move(spec))).first)->result();
  }

  Graph* graph_;
  std::set<Expr*>* replaced_;  // They may have become unread.
  std::map<Dim, std::pair<Value*, int64_t>> holders_;
  std::map<Dim, Value*> sizes_;
  std::map<std::pair<const Callee*, std::vector<Value*>>, Value*> calls_;
  std::map<const Value*, Value*> simplest_;
  std::set<const Value*> checked_;
};

}  // namespace

void simplify_assumptions(Graph& graph) {
  if (std::ranges::none_of(graph.exprs(), [](const Expr* expr) { return is_assumption(*expr); })) return;
  std::set<Expr*> replaced;
  Simplifier(graph, replaced).run(graph.body());
  const std::vector<Expr*> exprs = graph.exprs();
  for (Expr* expr : exprs | std::views::reverse) {
    if (replaced.contains(expr) && expr->result()->uses().empty()) graph.erase(expr);
  }
}

}  // namespace tracefold
