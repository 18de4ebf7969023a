#include <tracefold/bindings/torchscript/traced_sizes.h>

#include <tracefold/core/analysis/aliases.h>
#include <tracefold/core/aten/callee.h>
#include <tracefold/core/aten/spell_out.h>
#include <tracefold/core/ops/op_info.h>

#include <ranges>
#include <unordered_set>

namespace tracefold {
namespace {

bool is_only_read(const Value& tensor) {
  return std::ranges::all_of(tensor.uses(), [](const Use& use) {
    return use.reader->op() == Op::Tuple ? use.reader->result()->uses().empty()
                                         : is_call_of(*use.reader, "aten::Int") || is_fresh(*use.reader);
  });
}

bool is_integer(const Value& value) { return value.facts().type->kind() == c10::TypeKind::IntType; }

class Untangler {
 public:
  explicit Untangler(Graph& graph) : graph_(&graph) {}

  void visit(Expr& expr) {
    if (expr.op() == Op::Tuple || is_call_of(expr, "prim::NumToTensor") || is_call_of(expr, "aten::Int"))
      plumbing_.insert(&expr);
    if (is_call_of(expr, "aten::Int") && sizes_.contains(expr.operand(0))) {
      Graph::replace_uses(expr.result(), sizes_.at(expr.operand(0)));
    } else if (is_call_of(expr, "prim::NumToTensor")) {
      if (is_integer(*expr.operand(0)) && is_only_read(*expr.result())) sizes_[expr.result()] = expr.operand(0);
    } else if (Expr* twin = add_integer_twin(expr)) {
      sizes_[expr.result()] = twin->result();
      plumbing_.insert({&expr, twin});
    }
  }

  void erase_unread() {
    const std::vector<Expr*> exprs = graph_->exprs();
    for (Expr* expr : exprs | std::views::reverse) {
      if (plumbing_.contains(expr) && expr->result()->uses().empty()) graph_->erase(expr);
    }
  }

 private:
  // Null unless it is known to be one int64.
  Value* integer_for(Value& value) {
    if (const auto size = sizes_.find(&value); size != sizes_.end()) return size->second;
    if (!value.is_constant_tensor()) return is_integer(value) ? &value : nullptr;
    const at::Tensor& tensor = value.tensor();
    const bool is_number = tensor.defined() && tensor.dim() == 0 && tensor.scalar_type() == at::kLong;
    return is_number && tensor.is_cpu() && is_only_read(value) ? graph_->constant(tensor.item<int64_t>()) : nullptr;
  }

  Expr* add_integer_twin(Expr& expr) {
    if (!calls_aten(expr, "add sub mul floor_divide") || expr.operands().size() < 2 ||
        !sizes_.contains(expr.operand(0)) || !is_fresh(expr) || !is_only_read(*expr.result()))
      return nullptr;
    Value* other = integer_for(*expr.operand(1));
    const Value* alpha = argument_named(expr, "alpha");
    if (other == nullptr || (alpha != nullptr && alpha != graph_->constant(1))) return nullptr;
    const bool divides = expr.callee()->is_aten("floor_divide");
    if (divides && (!other->is_constant() || other->constant().toInt() <= 0)) return nullptr;
    ExprSpec spec = call_of(*graph_, (divides ? "aten::floordiv" : expr.callee()->name()) + ".int",
                            {sizes_.at(expr.operand(0)), other});
    spec.origin = expr.origin();
    return graph_->insert(&expr, std::move(spec));
  }

  Graph* graph_;
  std::unordered_map<const Value*, Value*> sizes_;  // The integer that a tensor holds.
  std::unordered_set<const Expr*> plumbing_;
};

}  // namespace

void untangle_traced_sizes(Graph& graph) {
  Untangler untangler(graph);
  for (Expr* expr : graph.exprs()) untangler.visit(*expr);
  untangler.erase_unread();
}

}  // namespace tracefold
