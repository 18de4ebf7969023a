#pragma once

#include <tracefold/core/model/model.h>
#include <tracefold/core/text/text.h>

#include <torch/csrc/jit/api/module.h>

namespace tracefold {

/// A finished module's `forward`, to analyse and not to run: its compiled programs and fused ops are spelled out in
/// place, and its weights may be placeholders. Throws an Error if the module cannot be imported.
Graph whole_graph(const torch::jit::Module& module);

/// The graphs in a cpu module's attribute of programs. Empty for any other value.
std::vector<GraphText> programs_in(const c10::IValue& attribute);

}  // namespace tracefold
