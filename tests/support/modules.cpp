#include "support/modules.h"

#include "support/tensors.h"

#include <gtest/gtest.h>
#include <torch/csrc/jit/serialization/import.h>

#include <sstream>

namespace tracefold {

torch::jit::Module script(const std::string& source) {
  torch::jit::Module module("__torch__.Net");
  module.register_attribute("training", c10::BoolType::get(), false);
  module.register_buffer("w", noise({4, 4, 3, 3}, 1).div(4));
  module.register_buffer("mean", noise({4}, 2));
  module.register_buffer("variance", noise({4}, 3).abs().add(0.5));
  module.register_buffer("count", noise({1}, 4));
  module.define(source);
  return module;
}

torch::jit::Module saved_and_loaded(const torch::jit::Module& module) {
  std::stringstream archive;
  module.save(archive);
  return torch::jit::load(archive);
}

void expect_same_answers(const std::string& source) {
  const std::vector<Example> calls = {{noise({1, 4, 6, 6})}, {noise({3, 4, 9, 5})}};
  for (const Target target : {Target::Portable, Target::Cpu}) {
    for (const bool has_example : {false, true}) {
      SCOPED_TRACE(fmt::format("cpu: {}, example: {}", target == Target::Cpu, has_example));
      const RunOptions options{.examples = {calls.begin(), calls.begin() + (has_example ? 1 : 0)}, .verify = false};
      const torch::jit::Module optimized = PassManager({.target = target}).run(script(source), options);
      EXPECT_EQ(compare(script(source), optimized, calls).failure({.tolerance = 1e-5}), std::nullopt);
      EXPECT_EQ(compare(script(source), saved_and_loaded(optimized), calls).failure({.tolerance = 1e-5}),
                std::nullopt);
    }
  }
}

}  // namespace tracefold
