// Softmax and its logarithm, along any axis. The result has that axis innermost.
#include <tracefold/runtime/compile/lowering.h>

namespace tracefold::runtime {
namespace {

// As those of an attention do that could not be joined into one op.
bool only_weighs_a_product(const Value& weights) {
  return std::ranges::all_of(weights.uses(),
                             [](const Use& use) { return use.reader->op() == Op::Matmul && use.slot == 0; });
}

bool bind_softmax(Binder& binder, const Expr& expr, int64_t given_axis, bool takes_logarithm) {
  constexpr double kFlopsOfElement = 8;
  const View* x = binder.floats(*expr.operand(0));
  const std::optional<int64_t> axis = x != nullptr ? wrap_axis(given_axis, x->rank()) : std::nullopt;
  if (!axis) return false;
  Dims order = x->order();
  std::ranges::stable_partition(order, [&](int64_t other) { return other != *axis; });
  const Matrix from = as_matrix(binder, as_floats(binder, *x).permuted(order));
  const View out = *axis == x->rank() - 1 ? binder.allocate_result(*expr.result(), x->sizes, order)
                                          : binder.allocate(x->sizes, order);
  binder.bind(*expr.result(), out);
  const Matrix to = as_matrix(binder, out.permuted(order));
  const auto count = static_cast<double>(out.numel());
  const kernels::SoftmaxOptions options{.drops_tiny_weights = only_weighs_a_product(*expr.result())};
  binder.add_step({takes_logarithm ? "log softmax" : "softmax", kFlopsOfElement * count},
                  Tasks(binder.threads_for(count), {from.rows}),
                  [from, to, takes_logarithm, options](const Frame& frame, const Task& task) {
                    const kernels::Rows<float> in_rows = frame.floats(from).from(task.rows.begin);
                    const kernels::Rows<float> out_rows = frame.floats(to).from(task.rows.begin);
                    if (takes_logarithm)
                      return kernels::log_softmax(in_rows, out_rows, task.rows.size(), from.columns);
                    kernels::softmax(in_rows, options, out_rows, task.rows.size(), from.columns);
                  });
  return true;
}

Bind softmax(Parts& parts, const Shared& /*shared*/) {
  return [&expr = parts.advance()](Binder& binder) {
    return bind_softmax(binder, expr, expr.attrs<AxisAttrs>().axis, /*takes_logarithm=*/false);
  };
}

Bind log_softmax(Parts& parts, const Shared& /*shared*/) {
  const Expr& expr = parts.advance();
  const auto call = LogSoftmaxCall::of(expr);
  if (!call) return {};
  return [&expr, axis = call->axis](Binder& binder) {
    return bind_softmax(binder, expr, axis, /*takes_logarithm=*/true);
  };
}

TRACEFOLD_REGISTER_LOWERING(softmax, .ops = {Op::Softmax});
TRACEFOLD_REGISTER_LOWERING(log_softmax, .ops = {Op::LogSoftmax});

}  // namespace
}  // namespace tracefold::runtime
