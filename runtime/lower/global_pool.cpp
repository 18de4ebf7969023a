#include <tracefold/runtime/compile/lowering.h>

namespace tracefold::runtime {
namespace {

bool bind_global_pool(Binder& binder, const Expr& expr) {
  constexpr int64_t kChannelUnit = 16;
  const auto [spatial_rank, flat] = expr.attrs<GlobalPoolAttrs>();
  const View* x = binder.reals(*expr.operand(0));
  if (x == nullptr || x->rank() != spatial_rank + 2 || x->strides[1] != 1) return false;
  const Matrix pixels = as_pixels(binder, as_floats(binder, *x));
  Dims sizes{x->sizes[0], x->sizes[1]};
  if (!flat) sizes.resize(x->rank(), 1);
  const Matrix out = as_pixels(binder, binder.allocate_result(*expr.result(), sizes, row_major(std::ssize(sizes))));

  const auto count = static_cast<double>(x->numel());
  binder.add_step(
      {"global pool", count}, Tasks(binder.threads_for(count / 4), {out.rows}, {out.columns, kChannelUnit}),
      [pixels, out](const Frame& frame, const Task& task) {
        const int64_t area = pixels.rows / out.rows;
        for (int64_t image = task.rows.begin; image < task.rows.end; ++image) {
          kernels::column_means(frame.floats(pixels).from(image * area, task.columns.begin),
                                frame.floats(out)[image] + task.columns.begin, area, task.columns.size());
        }
      });
  return true;
}

Bind global_pool(Parts& parts, const Shared& /*shared*/) {
  return [&expr = parts.advance()](Binder& binder) { return bind_global_pool(binder, expr); };
}

TRACEFOLD_REGISTER_LOWERING(global_pool, .ops = {Op::GlobalPool});

}  // namespace
}  // namespace tracefold::runtime
