#include <tracefold/driver/model_subject.h>

#include <tracefold/core/aten/interpreter.h>
#include <tracefold/core/import/guards.h>
#include <tracefold/core/import/pins.h>
#include <tracefold/core/ir/copy.h>
#include <tracefold/core/model/deep_copy.h>

namespace tracefold {
namespace {

// Gives the graph a copy of each constant tensor that passes the test.
void copy_constants(Graph& graph, const std::function<bool(const Value&)>& test, const TensorChange& change = {}) {
  DeepCopier copy;
  std::vector<at::Tensor> originals;  // The copier knows them by their addresses.
  for (Value* constant : constant_tensors(graph)) {
    if (!test(*constant)) continue;
    graph.swap_tensor(constant, copy(originals.emplace_back(constant->tensor())).toTensor());
    if (change) change_floats(constant->constant(), change);
  }
}

Graph with_own_state(const Graph& original) {
  Graph graph = clone(original);
  const ChangingMemory changing(std::array{&graph});
  copy_constants(graph, [&](const Value& constant) { return changing.holds(constant); });
  return graph;
}

}  // namespace

const Method& ModelSubject::forward() const {
  if (model_.forward() == nullptr) fail("the module has no forward method to call with the examples");
  return *model_.forward();
}

Callable ModelSubject::interpret(Graph graph) const {
  const auto is_assignment = [](const Expr* expr) { return expr->op() == Op::SetAttribute; };
  const auto state =
      std::ranges::any_of(graph.exprs(), is_assignment) ? std::make_shared<Interpreter::State>() : nullptr;
  return [interpreter = std::make_shared<const Interpreter>(graph), state,
          method = std::make_shared<const Method>(forward().schema, Graph())](Example arguments) {
    return interpreter->run(method->completed(std::move(arguments)), {}, state.get()).front();
  };
}

Callable ModelSubject::instance() const {
  if (options_.reference) return options_.reference();
  Graph graph = with_own_state(forward().graph);
  guard_inputs(graph);
  return interpret(std::move(graph));
}

Callable ModelSubject::changed_instance(const TensorChange& change) const {
  if (options_.reference) options_.reference();  // It shares its state with the model.
  Graph graph = clone(forward().graph);
  copy_constants(graph, [](const Value& /*constant*/) { return true; }, change);
  return interpret(std::move(graph));
}

std::string ModelSubject::running_origin() const {
  const Expr* call = Interpreter::running();
  return call != nullptr && call->callee()->name() != kRunProgram ? call->origin().path() : "";
}

Model ModelSubject::import(const std::vector<Example>& examples) const {
  if (options_.reference) options_.reference();
  Model model = model_.clone();
  prepare_for_passes(model, examples);
  return model;
}

c10::IValue ModelSubject::attribute(const std::string& name) const {
  const auto found = std::ranges::find(model_.metadata, name, &std::pair<std::string, c10::IValue>::first);
  return found != model_.metadata.end() ? found->second : c10::IValue();
}

std::vector<at::Tensor> ModelSubject::own_tensors() const {
  std::vector<at::Tensor> tensors;
  for (const Method& method : options_.lends_tensors ? std::span<const Method>() : model_.methods) {
    for (const Value* constant : constant_tensors(method.graph)) tensors.push_back(constant->tensor());
  }
  return tensors;
}

}  // namespace tracefold
