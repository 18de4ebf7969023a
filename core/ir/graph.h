#pragma once

#include <tracefold/core/ir/expr.h>
#include <tracefold/core/support/pool.h>

#include <map>
#include <unordered_map>
#include <vector>

namespace tracefold {

/// Everything about an expression but its place.
struct ExprSpec {
  Op op;
  Values operands;
  Attrs attrs;
  std::vector<c10::TypePtr> result_types = {c10::TensorType::get()};
  Origin origin;
  Precision precision = Precision::Fp32;

  /// A copy of `expr`, without its blocks, that reads `operands`.
  static ExprSpec like(const Expr& expr, Values operands);
};

/// Which nested blocks a walk enters.
enum class Nesting : std::uint8_t { ControlFlow, All };

/// One method of a module in static single assignment form. It owns its values, expressions and blocks.
class Graph {
 public:
  Graph();
  Graph(Graph&&) noexcept = default;
  Graph& operator=(Graph&&) = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() = default;

  Block& body() const { return *body_; }
  const Values& inputs() const { return body_->inputs(); }
  const Values& outputs() const { return body_->outputs(); }
  /// A snapshot in program order, without Returns. An expression follows the contents of its blocks.
  std::vector<Expr*> exprs(Nesting nesting = Nesting::All) const;
  /// One more than the largest id of a value.
  size_t value_count() const { return values_.size(); }

  /// The sizes that an input had in the examples: a number where all agreed. Passes reach them by `assume_size`.
  std::unordered_map<const Value*, Shape>& example_shapes() { return example_shapes_; }
  const std::unordered_map<const Value*, Shape>& example_shapes() const { return example_shapes_; }

  Value* add_input(Block& block, Facts facts, std::string name = {});
  /// Equal numbers, and the same tensor, give the same value.
  Value* constant(const c10::IValue& constant, const std::string& name = {});
  Value* none() { return constant({}); }
  /// Inserts an expression and infers the facts of its results.
  Expr* insert(Expr* before, ExprSpec spec);
  Expr* append(Block& block, ExprSpec spec) { return insert(block.terminator(), std::move(spec)); }
  Block& add_block(Expr* owner);
  /// Its results must be unread.
  void erase(Expr* expr);
  /// Frees the tensors of constants that nothing reads. Such a value must not be used again.
  void release_unread_constants();

  // These keep use lists right, which is why they belong to the graph and not to its parts.
  static void add_operand(Expr* expr, Value* operand);
  static void set_operand(Expr* expr, size_t slot, Value* operand);
  static void replace_uses(Value* from, Value* to, const Expr* except = nullptr);
  static void set_attrs(Expr* expr, Attrs attrs) { expr->attrs_ = std::move(attrs); }
  static void set_origin(Expr* expr, Origin origin) { expr->origin_ = std::move(origin); }
  static void set_pins(Value* value, Pins pins);
  /// Gives each unknown size a symbol of its own.
  static void set_facts(Value* value, Facts facts);
  /// Swaps the tensor of a constant for another of the same shape and dtype.
  void swap_tensor(Value* constant, at::Tensor tensor);

 private:
  Value* new_value(Block* block, Facts facts);
  Block& new_block(Expr* owner);
  static void link(Expr* expr, size_t slot);
  static void unlink(Expr* expr, size_t slot);

  Pool<Value> values_;
  Pool<Expr> exprs_;
  Pool<Block> blocks_;
  Block* body_;
  std::map<std::pair<c10::TypeKind, int64_t>, Value*> scalars_;
  std::unordered_map<const void*, Value*> tensors_;
  std::unordered_map<const Value*, Shape> example_shapes_;
};

}  // namespace tracefold
