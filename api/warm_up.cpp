#include <tracefold/api/script_subject.h>
#include <tracefold/core/support/error.h>
#include <tracefold/core/text/input_shape.h>
#include <tracefold/device.h>
#include <tracefold/driver/verify/sandbox.h>
#include <tracefold/serving.h>

#include <ATen/CPUGeneratorImpl.h>

namespace tracefold {

void warm_up(const torch::jit::Module& module, const std::vector<std::string>& calls) {
  constexpr int kRepeats = 3;  // TorchScript's executor profiles, then optimizes, what is not compiled.
  const at::Generator generator = at::detail::createCPUGenerator(0);
  const at::Device device = device_of(module);
  Sandbox sandbox(ScriptSubject(module).instance());
  for (const std::string& call : calls) {
    try {
      Example arguments;
      for (const auto text : std::views::split(call, ','))
        arguments.emplace_back(InputShape::parse({text.begin(), text.end()}).fill(generator).to(device));
      for (int repeat = 0; repeat < kRepeats; ++repeat) sandbox.call(arguments);
    } catch (const std::exception& error) {
      fail("cannot warm up for {}: {}", call, cause_of(error));
    }
  }
}

}  // namespace tracefold
