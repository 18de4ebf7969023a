#include <tracefold/api/whole_graph.h>

#include <tracefold/bindings/torchscript/import.h>
#include <tracefold/core/import/guards.h>
#include <tracefold/core/ir/copy.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/support/error.h>

namespace tracefold {
namespace {

// A symbol means something only in its own graph.
Facts without_symbols(Facts facts) {
  for (Dim& dim : facts.shape.dims) dim = std::max(dim, kUnknownDim);
  return facts;
}

// In TorchScript, a call of a program takes a list, and gives one that is unpacked.
void spell_out_program(Graph& graph, Expr* call) {
  const Expr* holder = call->operand(0)->produced_by(Op::Attribute);
  const Expr* inputs = call->operand(1)->produced_by(Op::List);
  const std::vector<GraphText> programs =
      programs_in((holder != nullptr ? holder->operand(0) : call->operand(0))->constant());
  if (programs.empty() || inputs == nullptr) fail("it calls a program in an unknown way");
  const GraphText& text = programs.at(programs.size() > 1 ? inputs->operands().back()->constant().toInt() : 0);
  const Graph program = parse(text.text, text.tensors);

  Copier copier(graph);
  for (size_t i = 0; i < program.inputs().size(); ++i) {
    Value* operand = inputs->operand(i);
    copier.map(program.inputs()[i], operand);
    if (std::ranges::count(graph.inputs(), operand) > 0 && operand->facts().is_tensor() && operand->shape().open)
      Graph::set_facts(operand, without_symbols(program.inputs()[i]->facts()));
  }
  for (const Expr* expr : program.body().exprs()) copier.copy(*expr, call);
  for (const Use use : Uses(call->result()->uses())) {
    for (size_t i = 0; i < use.reader->results().size(); ++i)
      Graph::replace_uses(use.reader->results()[i], copier[c10::ArrayRef<Value*>(program.outputs()).at(i)]);
    graph.erase(use.reader);
  }
  graph.erase(call);
}

void remove_wrappers(Graph& graph) {
  for (Expr* expr : graph.exprs(Nesting::ControlFlow)) {
    if (expr->op() == Op::Fused) unfuse(graph, expr);
    if (!is_call_of(*expr, "prim::unchecked_cast")) continue;
    Graph::replace_uses(expr->result(), expr->operand(0));
    graph.erase(expr);
  }
  for (Expr* expr : std::views::reverse(graph.exprs())) {
    const bool only_gathers = expr->op() == Op::List || expr->op() == Op::Attribute;
    if (only_gathers && expr->result()->uses().empty()) graph.erase(expr);
  }
}

}  // namespace

Graph whole_graph(const torch::jit::Module& module) {
  Model model = import_module(module);
  const auto forward =
      std::ranges::find(model.methods, "forward", [](const Method& one) { return one.schema.name(); });
  if (forward == model.methods.end()) fail("it has no method forward");
  Graph graph = std::move(forward->graph);

  // As far as the import knew, a program might do anything to its inputs, even change their shapes.
  for (Value* input : graph.inputs()) Graph::set_pins(input, {});
  learn_from_guards(graph);
  for (Expr* expr : graph.exprs(Nesting::ControlFlow)) {
    if (is_call_of(*expr, kRunProgram)) spell_out_program(graph, expr);
  }
  remove_wrappers(graph);
  for (const Expr* expr : graph.exprs()) {
    for (Value* result : expr->results()) {
      Graph::set_pins(result, {});
      Graph::set_facts(result, {.type = result->facts().type});
    }
    infer_facts(*expr);
  }
  return graph;
}

}  // namespace tracefold
