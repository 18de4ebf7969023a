#pragma once

#include <tracefold/accuracy.h>

namespace tracefold {

using TensorChange = std::function<void(const at::Tensor&)>;

/// A deep copy, in which each floating-point tensor has been changed in place.
Example copy_and_change(const Example& example, const TensorChange& change);

/// A copy of a module, which shares its code, its compiled programs and its weights, but not its state.
class Sandbox {
 public:
  explicit Sandbox(const torch::jit::Module& module);
  /// With weights of its own, changed so.
  Sandbox(const torch::jit::Module& module, const TensorChange& change);

  /// Swaps the arguments for copies, and calls `forward` on those. The random generator ends as it began.
  c10::IValue call(Example& arguments);

  /// How long `forward` took in the last call.
  double milliseconds() const { return milliseconds_; }

 private:
  torch::jit::Module module_;
  double milliseconds_ = 0;
};

}  // namespace tracefold
