#pragma once

#include <tracefold/core/ir/graph.h>

#include <iterator>
#include <span>
#include <string>
#include <vector>

namespace tracefold {

/// A core op that is being turned into ATen calls. What it makes goes before the op, and has the op's origin.
class Speller {
 public:
  /// A value of the graph, or something to make a constant of.
  struct Argument {
    Argument(Value* existing) : value(existing) {}
    template <class T>
      requires(!std::is_convertible_v<T, Value*> && !std::input_iterator<T>)
    Argument(T literal) : constant(std::move(literal)) {}

    Value* value = nullptr;
    c10::IValue constant;
  };

  /// With `in_place`, the op may overwrite its first operand.
  Speller(Graph& graph, Expr& expr, bool in_place) : graph_(&graph), expr_(&expr), in_place_(in_place) {}

  const Expr& expr() const { return *expr_; }
  Value* operator[](size_t slot) const { return expr_->operand(slot); }

  template <class T>
  const T& attrs() const {
    return expr_->attrs<T>();
  }

  /// Calls `aten::name.overload`. Arguments that are left out take their defaults.
  Value* call(const std::string& name, const std::vector<Argument>& arguments);
  /// The same, but calls the op's in-place twin where the operand may be overwritten.
  Value* activation(const std::string& name, const std::vector<Argument>& arguments);
  Value* list(std::span<Value* const> elements, const c10::TypePtr& type);
  Expr* emit(Op op, Values operands, Attrs attributes, std::vector<c10::TypePtr> types);

 private:
  Graph* graph_;
  Expr* expr_;
  bool in_place_;
};

}  // namespace tracefold
