// A program as a file holds it. docs/formats.md describes each version.
#pragma once

#include <tracefold/runtime/program.h>

#include <ATen/core/Dict.h>

namespace tracefold::runtime {

/// The version, the graph's text, its tensors and the settings. Later versions must keep this type.
using SavedProgram = std::tuple<int64_t, std::string, std::vector<at::Tensor>, c10::Dict<std::string, int64_t>>;

SavedProgram save_program(const Program& program);

/// Throws an Error if it is damaged, or of a newer version.
std::unique_ptr<const Program> load_program(SavedProgram saved);

}  // namespace tracefold::runtime
