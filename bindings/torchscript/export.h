#pragma once

#include <tracefold/bindings/torchscript/model.h>

#include <torch/csrc/jit/api/module.h>

namespace tracefold {

/// The op that calls a compiled part of a cpu module. Its operands are the program and its inputs.
inline constexpr std::string_view kRunProgram = "tracefold::run";

/// A flat module with the model's methods. Constants become buffers; state is copied. Each method checks the facts
/// of its inputs.
torch::jit::Module export_module(Model model);

/// The same for a lone `forward`, whose inputs have names, and which returns one value.
torch::jit::Module export_forward(Graph graph);

}  // namespace tracefold
