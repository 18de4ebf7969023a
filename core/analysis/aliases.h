// Which values may share memory.
#pragma once

#include <tracefold/core/ir/graph.h>

#include <vector>

namespace tracefold {

/// Whether a value of this kind has, or may hold, memory that can be written.
bool is_mutable(const Value& value);

/// The operands that may share memory with the expression's results, or with each other after it has run.
Values aliased_operands(const Expr& expr);
/// The operands that it may write.
Values written_operands(const Expr& expr);
/// How many expressions read more of it than its sizes.
size_t count_readers(const Value& value);

/// Whether its results are sure to be new memory.
bool is_fresh(const Expr& expr);

/// Whether it is a list that is only read, by expressions that run before any effect can change what it holds.
bool is_transient_list(const Expr& expr);
/// Whether its result has one reader, which makes a new tensor of it before any effect can change its elements.
/// Nothing can then tell a view from a copy, or when it was made.
bool is_read_at_once(const Expr& expr);

/// Where the graph hands values to its caller, looking inside the tuples, lists and dicts made only for that.
std::vector<Use> returned_uses(const Graph& graph);

/// A partition of a graph's values: two that may share memory at any time are in one class.
class AliasClasses {
 public:
  explicit AliasClasses(const Graph& graph);

  /// The same for all members of a class. Values made after the analysis have no class.
  uint32_t class_of(const Value& value) const { return leaders_.at(value.id()); }
  const Values& members(const Value& value) const { return members_[class_of(value)]; }

 private:
  uint32_t find(uint32_t id);
  void unite(const Values& values);
  void unite_across_blocks(const Expr& expr);

  std::vector<uint32_t> leaders_;
  std::vector<Values> members_;
};

/// Whether it gives a view if the strides allow one, and otherwise a copy.
bool copies_by_layout(const Expr& expr);

}  // namespace tracefold
