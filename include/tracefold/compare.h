#pragma once

#include <tracefold/accuracy.h>

#include <torch/csrc/jit/api/module.h>

#include <functional>

namespace tracefold {

/// Calls copies of both modules on copies of the examples. Throws an Error if the original fails on one.
///
/// An integer that differs, and an output that misses the tolerance only where large values cancel, are held
/// against the original's own rounding, which takes more calls. `poll` is called before each example.
Accuracy compare(const torch::jit::Module& original, const torch::jit::Module& optimized,
                 const std::vector<Example>& examples, double tolerance = Config().tolerance,
                 const std::function<void()>& poll = {});

}  // namespace tracefold
