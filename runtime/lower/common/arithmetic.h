#pragma once

#include <tracefold/runtime/compile/parts.h>
#include <tracefold/runtime/plan/binder.h>

namespace tracefold::runtime {

/// Elementwise work that `kernels::apply` can do.
class Arithmetic {
 public:
  using Operands = c10::SmallVector<View, 3>;

  /// Takes the next part and the activation after it, if they are such work.
  static std::optional<Arithmetic> take(Parts& parts);

  const kernels::Formula& formula() const { return formula_; }
  /// Floats or bytes, broadcast to the result's sizes. None if they are of other kinds, or do not broadcast.
  Operands operands(const Binder& binder) const;

 private:
  Arithmetic(const Expr& expr, kernels::Formula formula) : expr_(&expr), formula_(formula) {}

  bool take_channel_parameters();

  const Expr* expr_;
  kernels::Formula formula_;
  std::vector<at::Tensor> per_channel_;
};

}  // namespace tracefold::runtime
