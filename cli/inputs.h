#pragma once

#include <tracefold/tracefold.h>

#include "commands.h"

namespace tracefold::cli {

/// The calls that --examples or --input describe, or else one with the shapes that the trace stored. May be empty.
std::vector<Example> find_examples(const Arguments& arguments, const torch::jit::Module& module);

}  // namespace tracefold::cli
