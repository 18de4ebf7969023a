// The text form of a graph. docs/graph-text.md has the grammar.
#pragma once

#include <tracefold/core/ir/graph.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tracefold {

inline constexpr int kGraphTextVersion = 1;

/// A graph's text, and the tensors that it refers to by number.
struct GraphText {
  std::string text;
  std::vector<at::Tensor> tensors;
};

GraphText print(const Graph& graph);
/// Whether `parse` can read back what `print` writes for this expression.
bool round_trips(const Expr& expr);

/// Throws an Error that gives the line and the column. The result is verified.
Graph parse(std::string_view text, std::span<const at::Tensor> tensors = {});

/// The graph in Graphviz's language.
std::string print_dot(const Graph& graph);

}  // namespace tracefold
