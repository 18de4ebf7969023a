#include <tracefold/driver/verify/sandbox.h>

#include <tracefold/bindings/torchscript/deep_copy.h>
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

}  // namespace

c10::IValue copy_and_change(const c10::IValue& value, TensorChange change) {
  const c10::IValue copy = DeepCopier()(value);
  copy.visit([&](const c10::IValue& part) {
    const bool is_plain = part.isTensor() && part.toTensor().defined() && part.toTensor().layout() == at::kStrided;
    if (is_plain && part.toTensor().is_floating_point() && part.toTensor().is_non_overlapping_and_dense())
      change(part.toTensor());
    return part.isCustomClass();
  });
  return copy;
}

Sandbox::Sandbox(const torch::jit::Module& module)
    : module_(DeepCopier(unchanging_memory(module))(module._ivalue()).toObject()) {}

Sandbox::Sandbox(const torch::jit::Module& module, TensorChange change)
    : module_(copy_and_change(module._ivalue(), change).toObject()) {}

c10::IValue Sandbox::call(Example& arguments) {
  DeepCopier copy;
  const Example originals = arguments;  // The copier knows them by their addresses.
  for (c10::IValue& argument : arguments) argument = copy(argument);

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
