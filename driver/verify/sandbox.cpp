#include <tracefold/driver/verify/sandbox.h>

#include <tracefold/bindings/torchscript/deep_copy.h>
#include <tracefold/bindings/torchscript/executor.h>
#include <tracefold/bindings/torchscript/import.h>

#include <ATen/CPUGeneratorImpl.h>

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

void change_floats(const c10::IValue& value, const TensorChange& change) {
  value.visit([&](const c10::IValue& part) {
    const bool is_plain = part.isTensor() && part.toTensor().defined() && part.toTensor().layout() == at::kStrided;
    if (is_plain && part.toTensor().is_floating_point() && part.toTensor().is_non_overlapping_and_dense())
      change(part.toTensor());
    return part.isCustomClass();
  });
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

Example copy_and_change(const Example& example, const TensorChange& change) {
  Example copy = copy_arguments(example);
  change_floats(c10::ivalue::Tuple::create(copy), change);
  return copy;
}

Sandbox::Sandbox(const torch::jit::Module& module)
    : module_(DeepCopier(unchanging_memory(module))(module._ivalue()).toObject()) {}

Sandbox::Sandbox(const torch::jit::Module& module, const TensorChange& change)
    : module_(DeepCopier()(with_new_executor(module)._ivalue()).toObject()) {
  change_floats(module_._ivalue(), change);
  std::unordered_set<const c10::ClassType*> seen;
  for (const torch::jit::Module& part : module_.modules()) {
    if (!seen.insert(part.type().get()).second) continue;
    for (const torch::jit::Method& method : part.get_methods()) change_constants(*method.graph()->block(), change);
  }
}

c10::IValue Sandbox::call(Example& arguments) {
  arguments = copy_arguments(arguments);

  at::Generator generator = at::detail::getDefaultCPUGenerator();
  std::unique_lock lock(generator.mutex());
  const at::Tensor state = generator.get_state();
  lock.unlock();
  const at::NoGradGuard no_grad;
  const auto start = std::chrono::steady_clock::now();
  const c10::IValue output = module_.forward(arguments);
  milliseconds_ = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  lock.lock();
  if (!generator.get_state().equal(state)) generator.set_state(state);
  return output;
}

}  // namespace tracefold
