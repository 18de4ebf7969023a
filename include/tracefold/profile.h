#pragma once

#include <tracefold/accuracy.h>

#include <torch/csrc/jit/api/module.h>

#include <string>
#include <vector>

namespace tracefold {

/// One step of the cpu target's plan, or one op that TorchScript runs outside the compiled programs.
struct StepProfile {
  std::string origin;  ///< The module path.
  std::string kernel;
  double milliseconds = 0;  ///< The median.
  double flops = 0;         ///< Of the textbook algorithm, so Winograd's steps can exceed the peak.
  int64_t tasks = 1;        ///< Into how many it was split, for as many threads.
  double balance = 1;       ///< The mean size of a task over the largest.
};

struct Profile {
  std::vector<StepProfile>
      steps;               ///< The last stands for all that lies between the others, so they add up to a call.
  double peak_gflops = 0;  ///< Of one core, measured.
  size_t arena_bytes = 0;
  size_t live_bytes = 0;  ///< The most that is in use at one time, which no arena can undercut.
};

/// Calls a copy of a cpu module `calls` times, and times each step.
Profile profile(torch::jit::Module& module, const Example& example, int calls = 30);

}  // namespace tracefold
