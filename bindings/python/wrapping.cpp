#include "wrapping.h"

#include "fingerprint.h"

#include <torch/csrc/jit/api/function_impl.h>

#include <ranges>

namespace tracefold {
namespace {

namespace jit = torch::jit;

// It has no methods yet.
jit::Module with_attributes_of(const jit::Module& inner) {
  const c10::ClassType& type = *inner.type();
  jit::Module outer(c10::QualifiedName("__torch__.wrapped." + type.name().value_or("Module").name()),
                    std::make_shared<jit::CompilationUnit>());
  for (size_t slot = 0; slot < type.numAttributes(); ++slot) {
    outer.register_attribute(type.getAttributeName(slot), type.getAttribute(slot), inner._ivalue()->getSlot(slot),
                             type.is_parameter(slot), type.is_buffer(slot));
  }
  return outer;
}

void add_method(const jit::Module& module, const std::string& name, const std::shared_ptr<jit::Graph>& graph) {
  graph->inputs().front()->setType(module.type());
  const c10::QualifiedName method(module.type()->name().value_or("Module"), name);
  module.type()->addMethod(module._ivalue()->compilation_unit()->create_function(method, graph));
}

// The one call in the graph of a method of its own module.
void inline_call(jit::Graph& graph, jit::Graph& callee) {
  for (jit::Node* node : graph.nodes()) {
    if (node->kind() != c10::prim::CallMethod) continue;
    const jit::WithInsertPoint here(node);
    node->output()->replaceAllUsesWith(jit::insertGraph(graph, callee, node->inputs()).front());
    return node->destroy();
  }
}

}  // namespace

jit::Module wrap_forward(const jit::Module& inner, const std::string& source) {
  jit::Module outer = with_attributes_of(inner);
  const std::shared_ptr<jit::Graph> callee = inner.get_method("forward").graph()->copy();
  // Every method of a module is optimized and saved, so this one stays only until `forward` has been compiled.
  add_method(outer, "inner", callee);
  outer.define(source);
  inline_call(*outer.get_method("forward").graph(), *callee);
  outer.type()->unsafeRemoveMethod("inner");
  return outer;
}

jit::Module bind_arguments(const jit::Module& inner, const std::map<size_t, at::Tensor>& tensors) {
  const jit::Module outer = with_attributes_of(inner);
  const std::shared_ptr<jit::Graph> graph = inner.get_method("forward").graph()->copy();
  for (const auto& [slot, tensor] : std::views::reverse(tensors)) {
    const size_t input = slot + 1;  // After `self`.
    jit::Node* constant =
        graph->prependNode(graph->create(c10::prim::Constant)->t_(c10::attr::value, borrow(tensor)));
    graph->inputs().at(input)->replaceAllUsesWith(constant->output());
    graph->eraseInput(input);
  }
  add_method(outer, "forward", graph);
  return outer;
}

}  // namespace tracefold
