#include <tracefold/driver/verify/sandbox.h>

#include <tracefold/core/model/deep_copy.h>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/grad_mode.h>

#include <chrono>

namespace tracefold {

Example copy_and_change(const Example& example, const TensorChange& change) {
  Example copy = copy_arguments(example);
  change_floats(c10::ivalue::Tuple::create(copy), change);
  return copy;
}

c10::IValue Sandbox::call(Example& arguments) {
  arguments = copy_arguments(arguments);

  at::Generator generator = at::detail::getDefaultCPUGenerator();
  std::unique_lock lock(generator.mutex());
  const at::Tensor state = generator.get_state();
  lock.unlock();
  const c10::NoGradGuard no_grad;
  const auto start = std::chrono::steady_clock::now();
  const c10::IValue output = instance_(arguments);
  milliseconds_ = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  lock.lock();
  if (!generator.get_state().equal(state)) generator.set_state(state);
  return output;
}

}  // namespace tracefold
