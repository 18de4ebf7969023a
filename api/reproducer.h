#pragma once

#include <tracefold/driver/subject.h>

namespace tracefold {

/// Fills the folder with `model.graph`, `model.tensors`, `config.json` and `examples.pt`.
void write_reproducer(const Subject& original, const Config& config, const std::vector<Example>& examples,
                      const std::filesystem::path& folder);

}  // namespace tracefold
