#include <tracefold/driver/verify/sandbox.h>

#include <tracefold/bindings/torchscript/deep_copy.h>

#include <ATen/CPUGeneratorImpl.h>

namespace tracefold {

Sandbox::Sandbox(const torch::jit::Module& module) : module_(DeepCopier()(module._ivalue()).toObject()) {}

c10::IValue Sandbox::call(Example& arguments) {
  DeepCopier copy;
  const Example originals = arguments;  // The copier knows them by their addresses.
  for (c10::IValue& argument : arguments) argument = copy(argument);

  at::Generator generator = at::detail::getDefaultCPUGenerator();
  std::unique_lock lock(generator.mutex());
  const at::Tensor state = generator.get_state();
  lock.unlock();
  const at::NoGradGuard no_grad;
  const c10::IValue output = module_.forward(arguments);
  lock.lock();
  if (!generator.get_state().equal(state)) generator.set_state(state);
  return output;
}

}  // namespace tracefold
