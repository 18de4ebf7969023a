#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/text/names.h>
#include <tracefold/core/text/text.h>

#include <cctype>
#include <unordered_map>

namespace tracefold {
namespace {

// In a Graphviz label a backslash starts an escape and an ampersand an entity; users' names must do neither.
std::string label_text(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') escaped += '\\';
    escaped += std::iscntrl(static_cast<unsigned char>(letter)) != 0 ? ' ' : letter;
    if (letter == '&') escaped += "amp;";
  }
  return escaped;
}

class DotPrinter {
 public:
  std::string run(const Graph& graph) && {
    print_block(graph.body());
    return fmt::format("digraph {{\n  node [shape=box]\n{}}}\n", text_);
  }

 private:
  size_t print_node(const std::string& title, const std::string& detail, const Values& operands) {
    const size_t node = node_count_++;
    text_ += fmt::format("  n{} [label=\"{}\\n{}\"]\n", node, label_text(title), label_text(detail));
    for (const Value* operand : operands) {
      if (operand->is_constant()) continue;
      text_ += fmt::format("  n{} -> n{} [label=\"{}\"]\n", nodes_.at(operand), node,
                           label_text(facts_text(operand->facts())));
    }
    return node;
  }

  void print_block(const Block& block) {
    for (const Value* input : block.inputs()) nodes_[input] = print_node("input", input->name(), {});
    for (const Expr* expr : block.exprs()) {
      const size_t node = print_node(op_name(*expr), expr->origin().path(), expr->operands());
      for (const Value* result : expr->results()) nodes_[result] = node;
      if (expr->op() == Op::Fused) continue;
      for (const Block* inner : expr->blocks()) {
        text_ += fmt::format("  subgraph cluster_{} {{\n", node_count_);
        print_block(*inner);
        text_ += fmt::format("  }}\n  n{} -> n{} [style=dashed]\n", node_count_ - 1, node);
      }
    }
    print_node("return", "", block.outputs());
  }

  std::string text_;
  size_t node_count_ = 0;
  std::unordered_map<const Value*, size_t> nodes_;
};

}  // namespace

std::string print_dot(const Graph& graph) { return DotPrinter().run(graph); }

}  // namespace tracefold
