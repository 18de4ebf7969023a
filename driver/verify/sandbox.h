#pragma once

#include <tracefold/driver/subject.h>

namespace tracefold {

/// A deep copy, in which each floating-point tensor has been changed in place.
Example copy_and_change(const Example& example, const TensorChange& change);

/// Calls a copy of a model so that nothing outside it changes.
class Sandbox {
 public:
  explicit Sandbox(Callable instance) : instance_(std::move(instance)) {}

  /// Swaps the arguments for copies, and calls `forward` on those. The random generator ends as it began.
  c10::IValue call(Example& arguments);

  /// How long `forward` took in the last call.
  double milliseconds() const { return milliseconds_; }

 private:
  Callable instance_;
  double milliseconds_ = 0;
};

}  // namespace tracefold
