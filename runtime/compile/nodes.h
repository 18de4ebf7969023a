// Compiling: all that can be done for a graph before any shape is known.
#pragma once

#include <tracefold/runtime/compile/aten_call.h>
#include <tracefold/runtime/compile/lowering.h>

namespace tracefold::runtime {

/// Replaces each fused expression by its parts, and says which belong together.
std::vector<Group> flatten(Graph& graph);

/// An expression, with the ways in which a step that begins with it can be made.
class Node {
 public:
  /// `parts` are the expression and those after it in its group. If its last bit matters, only ATen computes it.
  Node(std::span<Expr* const> parts, std::string_view origin, bool is_sensitive, const Shared& shared);

  /// Takes the first choice that fits the call, and returns how many parts that covers.
  size_t bind(Binder& binder) const;

 private:
  struct Choice {
    Lowering::Rank rank;
    size_t parts;
    Bind bind;
    bool keeps_holes;
  };

  void fill_operands(Binder& binder, size_t parts) const;

  std::span<Expr* const> parts_;
  std::string_view origin_;
  bool has_pinned_result_ = false;
  std::vector<Choice> choices_;
  AtenCall aten_;
};

}  // namespace tracefold::runtime
