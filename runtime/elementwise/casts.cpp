// Integers and bools as floats, as a model turns its mask into weights.
#include <tracefold/runtime/compile/lowering.h>

namespace tracefold::runtime {
namespace {

template <class T>
bool bind_cast_from(Binder& binder, const View& x, const Value& result) {
  const Dims order = x.order();
  if (x.dtype != c10::CppTypeToScalarType<T>::value || x.numel() == 0 || !x.is_dense(order)) return false;
  const View out = binder.allocate(x.sizes, order);
  binder.add_step({"cast"}, Tasks(binder.threads_for(static_cast<double>(x.numel())), {x.numel()}),
                  [x, out](const Frame& frame, const Task& task) {
                    std::copy_n(static_cast<const T*>(frame.start(x)) + task.rows.begin, task.rows.size(),
                                static_cast<float*>(frame.start(out)) + task.rows.begin);
                  });
  binder.bind(result, out);
  return true;
}

Bind cast_to_floats(Parts& parts, const Shared& /*shared*/) {
  const Expr& expr = parts.advance();
  if (expr.attrs<CastAttrs>().dtype != at::kFloat) return {};
  return [&expr](Binder& binder) {
    const View* x = binder.view(*expr.operand(0));
    return x != nullptr && (bind_cast_from<int64_t>(binder, *x, *expr.result()) ||
                            bind_cast_from<int32_t>(binder, *x, *expr.result()) ||
                            bind_cast_from<bool>(binder, *x, *expr.result()));
  };
}

TRACEFOLD_REGISTER_LOWERING(cast_to_floats, .ops = {Op::Cast});

}  // namespace
}  // namespace tracefold::runtime
