// An RMS norm over the last axis.
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/compile/parameters.h>

namespace tracefold::runtime {
namespace {

bool bind_rms_norm(Binder& binder, const Expr& expr, float epsilon) {
  constexpr double kFlopsOfElement = 4;
  const View* x = binder.floats(*expr.operand(0));
  if (x == nullptr || x->rank() == 0 ||
      binder.known_integers(*argument_named(expr, "normalized_shape")) != Dims{x->sizes.back()})
    return false;
  const auto weight = Parameter::of(binder, *argument_named(expr, "weight"), x->sizes.back());
  if (!weight) return false;

  const Matrix from = as_matrix(binder, as_floats(binder, *x));
  const Matrix to = as_matrix(binder, binder.allocate_result(*expr.result(), x->sizes, row_major(x->rank())));
  const auto count = static_cast<double>(from.rows * from.columns);
  binder.add_step({"rms norm", kFlopsOfElement * count}, Tasks(binder.threads_for(count / 2), {from.rows}),
                  [from, to, weight = *weight, epsilon](const Frame& frame, const Task& task) {
                    kernels::rms_norm(frame.floats(from).from(task.rows.begin),
                                      {weight.at(frame), nullptr, epsilon}, frame.floats(to).from(task.rows.begin),
                                      task.rows.size(), from.columns);
                  });
  return true;
}

Bind rms_norm(Parts& parts, const Shared& /*shared*/) {
  const Expr& expr = parts.advance();
  const Value* given = argument_named(expr, "eps");
  const std::optional<double> epsilon =
      given->is_none() ? std::numeric_limits<float>::epsilon() : given->immediate();
  if (!epsilon) return {};
  return [&expr, epsilon = static_cast<float>(*epsilon)](Binder& binder) {
    return bind_rms_norm(binder, expr, epsilon);
  };
}

TRACEFOLD_REGISTER_LOWERING(rms_norm, .aten = "rms_norm");

}  // namespace
}  // namespace tracefold::runtime
