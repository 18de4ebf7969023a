// What a module in bfloat16 or float16 would give in float32.
#pragma once

#include <tracefold/accuracy.h>

namespace tracefold {

struct Float32Twin {
  torch::jit::Module module;
  std::vector<Example> examples;
};

/// The module and its examples, with float32 wherever they have or name a 16-bit float. No pass has a part in it.
/// Nothing if there is no such place.
std::optional<Float32Twin> float32_twin(const torch::jit::Module& module, const std::vector<Example>& examples);

}  // namespace tracefold
