// A module's programs as a file holds them. docs/formats.md describes each version.
#pragma once

#include <tracefold/runtime/context.h>

namespace tracefold::runtime {

/// The version, the graphs' text, their tensors and the settings. Later versions must keep this type.
using SavedContext = std::tuple<int64_t, std::string, std::vector<at::Tensor>, c10::Dict<std::string, int64_t>>;

SavedContext save_context(const Context& context);
/// Throws an Error if it is damaged, or of a newer version. It uses up the weights.
std::unique_ptr<const Context> load_context(SavedContext saved);

}  // namespace tracefold::runtime
