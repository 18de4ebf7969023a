#pragma once

#include <tracefold/core/model/model.h>

#include <torch/csrc/jit/api/module.h>

namespace tracefold {

/// A flat module with the model's methods. Constants become buffers; state is copied. Each method checks the facts
/// of its inputs.
torch::jit::Module export_module(Model model);

}  // namespace tracefold
