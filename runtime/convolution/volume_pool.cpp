// A pool over three axes is one over each slice, and then one across the slices.
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/convolution/bands.h>

namespace tracefold::runtime {
namespace {

bool bind_volume_pool(Binder& binder, const Expr& expr, const std::vector<kernels::Sweep>& sweeps) {
  const View* x = binder.floats(*expr.operand(0));
  if (x == nullptr || x->rank() != 5) return false;
  Dims sizes = x->sizes;
  for (size_t i = 0; i < sweeps.size(); ++i) {
    if (sizes[i + 2] < sweeps[i].reach()) return false;
    sizes[i + 2] = output_size(sweeps[i], sizes[i + 2], expr.attrs<PoolAttrs>().ceil_mode);
  }
  const auto [images, channels, depth] = std::tuple(sizes[0], sizes[1], x->sizes[2]);
  const Stage within{.expr = &expr,
                     .window = {sweeps[1], sweeps[2]},
                     .in = {images * depth, channels, x->sizes[3], x->sizes[4]},
                     .out = {images * depth, channels, sizes[3], sizes[4]}};
  const Stage across{.expr = &expr,
                     .window = {sweeps[0], {}},
                     .in = {images, channels, depth, sizes[3] * sizes[4]},
                     .out = {images, channels, sizes[2], sizes[3] * sizes[4]}};
  const View floats = as_floats(binder, *x);
  const View slices = binder.allocate(within.out.sizes(), channels_last(4));
  add_banded_step(binder, {&within, 1}, floats, as_pixels(binder, slices));
  add_banded_step(binder, {&across, 1}, slices,
                  as_pixels(binder, binder.allocate_result(*expr.result(), sizes, channels_last(5))));
  return true;
}

Bind volume_pool(Parts& parts, const Shared& /*shared*/) {
  const Expr& expr = parts.advance();
  std::vector<kernels::Sweep> sweeps = sweeps_of(expr);
  if (sweeps.size() != 3) return {};
  return [&expr, sweeps = std::move(sweeps)](Binder& binder) { return bind_volume_pool(binder, expr, sweeps); };
}

TRACEFOLD_REGISTER_LOWERING(volume_pool, .ops = {Op::MaxPool, Op::AvgPool});

}  // namespace
}  // namespace tracefold::runtime
