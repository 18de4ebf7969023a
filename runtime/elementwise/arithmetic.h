#pragma once

#include <tracefold/runtime/compile/parts.h>
#include <tracefold/runtime/plan/binder.h>
#include <tracefold/runtime/plan/walk.h>

namespace tracefold::runtime {

/// The operand's floats or bytes. A number, or a constant tensor without axes, counts as a float beside a float
/// tensor that has axes.
std::optional<View> view_beside(const Binder& binder, const Value& operand, const Value& other);

/// The order of axes in which to walk over operands of equal sizes: that of the one with the most elements.
Dims common_order(c10::ArrayRef<View> operands);
/// `out`, which lies in that order, and the operands. Those whose rows neither run along its rows nor hold one
/// number are copied.
Walk::Views aligned_with(Binder& binder, const View& out, const Dims& order, c10::ArrayRef<View> operands);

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
