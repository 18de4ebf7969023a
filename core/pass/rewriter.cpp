#include <tracefold/core/pass/rewriter.h>

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/aten/spell_out.h>
#include <tracefold/core/ir/copy.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/pass/transaction.h>

#include <algorithm>

namespace tracefold {

Value* Rewriter::constant(const c10::IValue& constant, const std::string& name) {
  return transaction_->graph().constant(constant, name);
}

Value* Rewriter::create(Op op, Values operands, Attrs attrs) {
  return transaction_->insert(transaction_->root(), {op, std::move(operands), std::move(attrs)})->result();
}

Value* Rewriter::create_at(Expr& place, Op op, Values operands, Attrs attrs) {
  const ExprSpec spec{
      .op = op, .operands = std::move(operands), .attrs = std::move(attrs), .origin = place.origin()};
  return transaction_->insert(place, spec)->result();
}

Value* Rewriter::call(const std::string& name, Values operands) {
  if (Callee::get(name)->has_effect()) fail("{} has an effect, which a rewrite may not add", name);
  return transaction_->insert(transaction_->root(), call_of(transaction_->graph(), name, std::move(operands)))
      ->result();
}

Value* Rewriter::rebuild(Expr& expr, Values operands) {
  const Values results = copy(expr, std::move(operands));
  for (size_t i = 0; i < results.size(); ++i) redirect(expr.results()[i], results[i]);
  return results.front();
}

void Rewriter::set_precision(Expr& expr, Precision precision) {
  ExprSpec spec = ExprSpec::like(expr, expr.operands());
  spec.precision = precision;
  redirect(expr.result(), transaction_->insert(expr, std::move(spec))->result());
}

Values Rewriter::copy(Expr& expr, Values operands) {
  return transaction_->insert(expr, ExprSpec::like(expr, std::move(operands)))->results();
}

Value* Rewriter::size_of(Value* tensor, int64_t axis) {
  return transaction_->insert(transaction_->root(), {Op::Size, {tensor}, AxisAttrs{axis}, {c10::IntType::get()}})
      ->result();
}

Value* Rewriter::fuse(const std::vector<Expr*>& exprs, Expr& place) {
  Graph& graph = transaction_->graph();
  Expr* fused = transaction_->insert(place, {.op = Op::Fused});
  Block& block = graph.add_block(fused);
  Copier copier(graph);
  for (Expr* expr : exprs) {
    touch(*expr);
    for (Value* operand : expr->operands()) {
      if (copier.knows(operand)) continue;
      Graph::add_operand(fused, operand);
      copier.map(operand, graph.add_input(block, operand->facts()));
    }
    if (expr->op() == Op::Fused) {
      copier.copy_contents(*expr, block.terminator());
    } else {
      copier.copy(*expr, block.terminator());
    }
  }
  Graph::add_operand(block.terminator(), copier[exprs.back()->result()]);
  infer_facts(*fused);
  return fused->result();
}

Checked<Value*> Rewriter::derive(Value* weight, const at::Tensor& key,
                                 const std::function<Checked<at::Tensor>()>& compute) {
  constexpr size_t kMostCopiedBytes = 16U << 20U;
  std::vector<Derived>& copies = transaction_->copies_of(weight);
  std::erase_if(copies, [](const Derived& copy) { return !copy.value->is_constant_tensor(); });
  for (const Derived& copy : copies) {
    if (copy.key.sizes() == key.sizes() && copy.key.equal(key)) return copy.value;
  }
  const size_t in_use =
      std::ranges::count_if(copies, [](const Derived& copy) { return !copy.value->uses().empty(); });
  if (in_use > 1 && weight->uses().size() > 1 && in_use * weight->tensor().nbytes() > kMostCopiedBytes) {
    return decline("{} is large and shared, and was copied {} times already", describe(*weight), in_use);
  }
  const Checked<at::Tensor> tensor = compute();
  if (!tensor) return tensor.why();
  return copies.emplace_back(key, constant(*tensor, weight->name())).value;
}

bool Rewriter::assume_size(const Value& tensor, int64_t axis, int64_t size) {
  return transaction_->assume(tensor.shape().at(axis), size);
}

void Rewriter::redirect(Value* from, Value* to) { transaction_->redirect(from, to); }

void Rewriter::touch(Expr& expr) { transaction_->touch(expr); }

void Rewriter::absorb(Expr& expr) { transaction_->absorb(expr); }

void Rewriter::keeps_rounding() { transaction_->keep_rounding(); }

Outcome Rewriter::replace(Value* from, Value* to) {
  redirect(from, to);
  return done();
}

Outcome Rewriter::erase() {
  transaction_->erase_root();
  return done();
}

Outcome Rewriter::done() {
  if (transaction_->is_empty()) fail("the pass reported a rewrite, but redirected no value");
  return Outcome(true);
}

}  // namespace tracefold
