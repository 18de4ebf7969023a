#pragma once

#include <torch/csrc/jit/api/module.h>

namespace tracefold {

/// Where the module's weights are, and so where inputs that are made up for it belong.
inline at::Device device_of(const torch::jit::Module& module) {
  for (const c10::IValue& attribute : module.attributes()) {
    if (attribute.isTensor() && attribute.toTensor().dim() > 0) return attribute.toTensor().device();
  }
  return at::kCPU;
}

}  // namespace tracefold
