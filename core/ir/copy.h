#pragma once

#include <tracefold/core/ir/graph.h>

#include <span>
#include <unordered_map>

namespace tracefold {

/// Copies expressions into a graph, from another or from itself. Constants share their tensors with the originals.
class Copier {
 public:
  explicit Copier(Graph& target) : target_(&target) {}

  void map(const Value* original, Value* copy) { copies_[original] = copy; }
  bool knows(const Value* original) const { return original->is_constant() || copies_.contains(original); }
  Value* operator[](const Value* original);

  /// All that `original` reads must be known.
  Expr* copy(const Expr& original, Expr* before);
  /// Fills an empty block.
  void copy(const Block& original, Block& target);
  /// Copies the contents of a Fused expression without the wrapper, and maps its results.
  void copy_contents(const Expr& fused, Expr* before);

 private:
  Graph* target_;
  std::unordered_map<const Value*, Value*> copies_;
};

Graph clone(const Graph& graph);

/// Expressions as a graph of their own, and the values of the original that its inputs stand for.
struct Extract {
  Graph graph;
  Values inputs;
};

/// `exprs` are in program order and hold no control flow. The graph returns `outputs`.
Extract extract(std::span<Expr* const> exprs, const Values& outputs);

/// Replaces a Fused expression by its contents.
void unfuse(Graph& graph, Expr* fused);

}  // namespace tracefold
