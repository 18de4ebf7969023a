#include <tracefold/runtime/compile/lowering.h>

namespace tracefold::runtime {
namespace {

bool bind_softmax(Binder& binder, const Expr& expr) {
  constexpr double kFlopsOfElement = 8;
  const View* x = binder.reals(*expr.operand(0));
  if (x == nullptr || wrap_axis(expr.attrs<AxisAttrs>().axis, x->rank()) != x->rank() - 1) return false;
  const Matrix from = as_matrix(binder, as_floats(binder, *x));
  const Matrix to = as_matrix(binder, binder.allocate_result(*expr.result(), x->sizes, row_major(x->rank())));
  const auto count = static_cast<double>(x->numel());
  binder.add_step({"softmax", kFlopsOfElement * count}, Tasks(binder.threads_for(count), {from.rows}),
                  [from, to](const Frame& frame, const Task& task) {
                    kernels::softmax(frame.floats(from).from(task.rows.begin), {},
                                     frame.floats(to).from(task.rows.begin), task.rows.size(), from.columns);
                  });
  return true;
}

Bind softmax(Parts& parts, const Shared& /*shared*/) {
  return [&expr = parts.advance()](Binder& binder) { return bind_softmax(binder, expr); };
}

TRACEFOLD_REGISTER_LOWERING(softmax, .ops = {Op::Softmax});

}  // namespace
}  // namespace tracefold::runtime
