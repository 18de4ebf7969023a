#include <tracefold/core/ir/expr.h>

namespace tracefold {

std::optional<double> Value::immediate() const {
  return is_immediate() ? std::optional(constant_.toScalar().toDouble()) : std::nullopt;
}

Expr* Value::produced_by(Op op) const {
  return producer_ != nullptr && producer_->op() == op ? producer_ : nullptr;
}

std::vector<Expr*> Block::exprs() const {
  std::vector<Expr*> exprs;
  for (Expr* expr = first_; expr != terminator_; expr = expr->next()) {
    __builtin_prefetch(expr + 8);  // Those that follow were mostly made in this order.
    exprs.push_back(expr);
  }
  return exprs;
}

}  // namespace tracefold
