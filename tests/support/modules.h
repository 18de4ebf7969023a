#pragma once

#include <tracefold/tracefold.h>

#include <string>

namespace tracefold {

/// A module in eval mode with these methods, and the buffers `w` (a 4x4x3x3 weight), `mean`, `variance` and
/// `count`.
torch::jit::Module script(const std::string& source);

torch::jit::Module saved_and_loaded(const torch::jit::Module& module);

/// Expects both targets, with examples and without, and once saved and loaded, to agree with the original on two
/// calls of different sizes. `forward` takes one image of 4 channels.
void expect_same_answers(const std::string& source);

}  // namespace tracefold
