#pragma once

#include <tracefold/core/ir/graph.h>

namespace tracefold {

/// Appends expressions to a block, all with one origin.
struct Emitter {
  Graph* graph = nullptr;
  Block* block = nullptr;
  Origin origin;

  Value* constant(const c10::IValue& value) const { return graph->constant(value); }
  Expr* emit(Op op, Values operands, std::vector<c10::TypePtr> result_types) const;
  /// Operands that are left out take their defaults. Throws an Error if one has the wrong type.
  Expr* call(const std::string& name, Values operands) const;
  Value* list(Values elements, const c10::TypePtr& element_type) const;
  /// An emitter for a new block of the expression.
  Emitter inside(Expr* owner) const { return {graph, &graph->add_block(owner), origin}; }

  /// Python's arithmetic: the functions of `operator`, and a few of `math` and `torch`, with or without that
  /// prefix. Throws an Error for any other.
  Value* compute(std::string_view function, Values numbers) const;
  Value* to_real(Value* number) const;

  /// Raises an error with this message, at run time, unless the condition holds.
  void require(Value* condition, const std::string& message) const;
  /// The same unless the tensor has the rank, the dtype and the sizes of `facts`. An input gets them as its facts.
  void insist(Value* tensor, const Facts& facts, const std::string& name) const;
};

}  // namespace tracefold
