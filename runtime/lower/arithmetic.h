#pragma once

#include <tracefold/runtime/lower/parts.h>

namespace tracefold::runtime {

/// Elementwise work that `kernels::apply` can do. The operands are broadcast to the result's sizes.
struct Arithmetic {
  kernels::Formula formula;
  std::vector<View> operands;

  /// Takes the next part and the activation after it, if they are such work.
  static std::optional<Arithmetic> take(Builder& builder, Parts& parts);
};

}  // namespace tracefold::runtime
