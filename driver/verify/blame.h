#pragma once

#include <tracefold/core/pass/calibration.h>
#include <tracefold/pass_manager.h>

namespace tracefold {

/// Finds the first of `rewrites` after which the module fails on the examples, and makes the error that names it.
VerificationError blame(const torch::jit::Module& module, const Config& config,
                        const std::vector<Example>& examples, Calibration& calibration,
                        const std::vector<Rewrite>& rewrites, const std::string& failure,
                        const std::function<void()>& poll);

}  // namespace tracefold
