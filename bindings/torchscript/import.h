#pragma once

#include <tracefold/accuracy.h>
#include <tracefold/core/model/model.h>

#include <torch/csrc/jit/api/module.h>

namespace tracefold {

/// False in training mode, or with forward hooks of its own.
bool is_importable(const torch::jit::Module& module);

/// Every method of the module, with its calls inlined, ready for passes. Constants share the module's memory.
/// The examples are calls of `forward`.
Model import_module(const torch::jit::Module& module, const std::vector<Example>& examples = {});

}  // namespace tracefold
