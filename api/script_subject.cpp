#include <tracefold/api/script_subject.h>

#include <tracefold/bindings/torchscript/executor.h>
#include <tracefold/bindings/torchscript/import.h>
#include <tracefold/bindings/torchscript/origins.h>
#include <tracefold/core/model/deep_copy.h>

#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/runtime/interpreter.h>

namespace tracefold {
namespace {

// The storages of the weights that no method can change. A small module is quicker copied than analysed.
std::unordered_set<const void*> unchanging_memory(const torch::jit::Module& module) {
  constexpr size_t kLeastBytes = size_t{32} << 20U;
  std::unordered_set<const void*> storages;
  size_t bytes = 0;
  for (const c10::IValue& attribute : module.attributes()) {
    if (!attribute.isTensor() || !attribute.toTensor().defined() || !attribute.toTensor().has_storage()) continue;
    if (storages.insert(attribute.toTensor().storage().unsafeGetStorageImpl()).second)
      bytes += attribute.toTensor().storage().nbytes();
  }
  if (bytes < kLeastBytes || !is_importable(module)) return {};
  for (const Method& method : import_module(module).methods) {
    for (const Expr* expr : method.graph.exprs()) {
      if (expr->op() != Op::Attribute || !expr->attrs<AttributeAttrs>().is_state) continue;
      expr->operand(0)->constant().visit([&](const c10::IValue& part) {
        if (part.isTensor() && part.toTensor().defined() && part.toTensor().has_storage())
          storages.erase(part.toTensor().storage().unsafeGetStorageImpl());
        return false;
      });
    }
  }
  return storages;
}

// The weights of a frozen module. Numbers that the tracer wrapped in tensors stay.
void change_constants(torch::jit::Block& block, const TensorChange& change) {
  for (torch::jit::Node* node : block.nodes()) {
    for (torch::jit::Block* inner : node->blocks()) change_constants(*inner, change);
    if (node->kind() != c10::prim::Constant || !node->hasAttribute(c10::attr::value) ||
        node->kindOf(c10::attr::value) != torch::jit::AttributeKind::t || node->t(c10::attr::value).dim() == 0)
      continue;
    node->t_(c10::attr::value, node->t(c10::attr::value).clone());
    change_floats(node->t(c10::attr::value), change);
  }
}

}  // namespace

Callable ScriptSubject::callable(const torch::jit::Module& copy) const {
  return [module = torch::jit::Module(copy), role = role_](Example arguments) mutable {
    const torch::jit::GraphOptimizerEnabledGuard rewrites(role == Role::Result &&
                                                          torch::jit::getGraphExecutorOptimize());
    return module.forward(std::move(arguments));
  };
}

Callable ScriptSubject::instance_of(const torch::jit::Module& twin) const {
  if (!unchanging_) unchanging_ = unchanging_memory(module_);
  return callable(DeepCopier(*unchanging_)(twin._ivalue()).toObject());
}

Callable ScriptSubject::instance() const { return instance_of(module_); }

// Once a module is saved and read by `torch::jit::load`, the executor rewrites it at its first call, and again at
// its second.
std::vector<Callable> ScriptSubject::other_instances() const {
  const torch::jit::Module loaded = with_new_executor(module_);
  return {instance_of(loaded), instance_of(loaded)};
}

Callable ScriptSubject::changed_instance(const TensorChange& change) const {
  const torch::jit::Module copy = DeepCopier()(with_new_executor(module_)._ivalue()).toObject();
  change_floats(copy._ivalue(), change);
  std::unordered_set<const c10::ClassType*> seen;
  for (const torch::jit::Module& part : copy.modules()) {
    if (!seen.insert(part.type().get()).second) continue;
    for (const torch::jit::Method& method : part.get_methods()) change_constants(*method.graph()->block(), change);
  }
  return callable(copy);
}

std::string ScriptSubject::running_origin() const {
  const std::vector<torch::jit::StackEntry> stack = torch::jit::currentCallstack();
  return stack.empty() ? "" : origin_in(stack.back().range).path();
}

bool ScriptSubject::can_import() const { return is_importable(module_); }

Model ScriptSubject::import(const std::vector<Example>& examples) const { return import_module(module_, examples); }

c10::IValue ScriptSubject::attribute(const std::string& name) const { return module_.attr(name, {}); }

std::vector<at::Tensor> ScriptSubject::own_tensors() const {
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& value : module_.attributes()) {
    if (value.isTensor()) tensors.push_back(value.toTensor());
  }
  return tensors;
}

}  // namespace tracefold
