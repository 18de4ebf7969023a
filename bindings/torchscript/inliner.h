#pragma once

#include <tracefold/core/ir/graph.h>

#include <torch/csrc/jit/api/module.h>

#include <set>
#include <string>
#include <unordered_map>

namespace tracefold {

/// What the methods of one module have in common.
struct ModuleState {
  std::set<std::string> assigned;  ///< The paths of the attributes that a method assigns to.
  std::unordered_map<const void*, std::string>
      module_paths;                                      ///< A shared submodule has one: the first that was seen.
  std::unordered_map<const void*, at::Tensor> detached;  ///< So that tied weights stay one tensor.
  bool uses_classes = false;
  bool passes_modules = false;
};

/// Fills `graph`, which has the method's inputs, with its code and that of all it calls. Every op is opaque.
void inline_method(const torch::jit::Module& module, torch::jit::Function& method, Graph& graph,
                   ModuleState& state);

}  // namespace tracefold
