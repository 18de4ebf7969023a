#pragma once

#include <tracefold/accuracy.h>

namespace tracefold {

/// A copy of a module, which shares its code and its compiled programs but not its state.
class Sandbox {
 public:
  explicit Sandbox(const torch::jit::Module& module);

  /// Swaps the arguments for copies, and calls `forward` on those. The random generator ends as it began.
  c10::IValue call(Example& arguments);

 private:
  torch::jit::Module module_;
};

}  // namespace tracefold
