#pragma once

#include <tracefold/core/ir/graph.h>

namespace tracefold {

/// An ATen call that is being turned into core ops. Asking for an argument that is not a constant of the right kind
/// spoils the call: from then on it makes nothing, and the expression stays opaque.
class Call {
 public:
  Call(Graph& graph, Expr& expr) : graph_(&graph), expr_(&expr) {}

  const Expr& expr() const { return *expr_; }
  Value* operator[](size_t slot) const { return expr_->operand(slot); }
  size_t size() const { return expr_->operands().size(); }
  Value* constant(const c10::IValue& constant) const { return graph_->constant(constant); }

  void require(bool condition) { spoiled_ = spoiled_ || !condition; }
  int64_t integer(size_t slot);
  int64_t integer_or(size_t slot, int64_t if_none) { return (*this)[slot]->is_none() ? if_none : integer(slot); }
  double real(size_t slot);
  double real_or(size_t slot, double if_none) { return (*this)[slot]->is_none() ? if_none : real(slot); }
  bool flag(size_t slot);
  std::string text(size_t slot);
  /// With a `length`, a list of one stands for that many equal entries.
  Ints integers(size_t slot, size_t length = 0);
  /// The elements of a list, constant or not.
  Values elements(size_t slot);
  /// A tensor that is sure to be there, or the constant none.
  Value* tensor_or_none(size_t slot);

  /// Null if the call is spoiled.
  Value* make(Op op, Values operands, Attrs attrs = {});
  Expr* make(Op op, Values operands, Attrs attrs, std::vector<c10::TypePtr> result_types);

 private:
  const c10::IValue& argument(size_t slot) const;

  Graph* graph_;
  Expr* expr_;
  bool spoiled_ = false;
};

}  // namespace tracefold
