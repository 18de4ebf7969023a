// For front ends: making a Model, which PassManager takes as well as a module.
#pragma once

#include <tracefold/core/import/assumptions.h>
#include <tracefold/core/model/deep_copy.h>
#include <tracefold/core/model/model.h>
#include <tracefold/core/model/python_calls.h>
#include <tracefold/run_options.h>

#include <torch/csrc/jit/api/module.h>

#include <variant>

namespace tracefold {

using Loaded = std::variant<torch::jit::Module, Model>;

/// Like `load`, but an archive from `torch.export.save` does not become TorchScript.
Loaded load_model(const std::filesystem::path& path, torch::jit::ExtraFilesMap* extra_files = nullptr);
/// For such an archive in memory.
Model read_exported(std::string_view archive);

/// The model as it is, op by op.
torch::jit::Module to_module(const Model& model);

/// Emits the code of a scripted function, or of a method of `owner`, whose module path is `path`.
Value* emit_script_call(const Emitter& emitter, Model& model, torch::jit::Function& function,
                        const torch::jit::Module* owner, const std::string& path, const Values& operands);

/// How one result compares with the one expected, by the measures of verification.
Accuracy compare_results(const c10::IValue& expected, const c10::IValue& actual);

}  // namespace tracefold
