#pragma once

#include <tracefold/runtime/compile/parts.h>
#include <tracefold/runtime/plan/binder.h>

namespace tracefold::runtime {

std::optional<kernels::Activation> as_activation(const Expr& expr);
/// Takes the next part if it is an activation of the result so far. Otherwise the one returned does nothing.
kernels::Activation take_activation(Parts& parts);

/// What follows a layer in its own step.
struct Epilogue {
  kernels::Activation first;
  const Value* addend = nullptr;
  kernels::Activation last;
  Matrix addend_rows;  ///< Set when it is bound.

  /// Takes an activation, an add and another activation, as far as they are there.
  static Epilogue take(Parts& parts);

  /// Whether the addend, if there is one, has the sizes of the layer's result.
  bool fits(const Binder& binder, const Dims& sizes) const;
  kernels::Epilogue at(const Frame& frame) const {
    return {first, addend != nullptr ? frame.floats(addend_rows) : kernels::Rows<float>(), last};
  }
};

}  // namespace tracefold::runtime
