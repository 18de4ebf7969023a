#pragma once

#include <tracefold/core/pass/calibration.h>
#include <tracefold/driver/stages.h>

namespace tracefold {

struct Blame {
  Rewrite culprit;    ///< Its pass is empty if no rewrite is to blame.
  std::string cause;  ///< A sentence, with the remedy.
};

/// Finds the first of `rewrites` after which the model fails on the examples.
Blame blame(const Ends& ends, const Config& config, const std::vector<Example>& examples, Calibration& calibration,
            const std::vector<Rewrite>& rewrites, const std::function<void()>& poll);

}  // namespace tracefold
