// Sums, means, extremes and Euclidean lengths over any axes, in whatever layout the operand has.
#include <tracefold/runtime/compile/lowering.h>

#include <numeric>

namespace tracefold::runtime {
namespace {

using kernels::Reduction;

struct Reduce {
  const Expr* expr;
  Reduction reduction;
  ReduceAttrs attrs;
};

// The axes in memory order, in three runs: the kept ones outside, the reduced ones, and the kept ones inside.
struct Runs {
  Dims order;
  Dims sizes{1, 1, 1};

  Runs(const View& x, const Dims& reduced) : order(x.order()) {
    const auto is_kept = [&](int64_t axis) { return std::ranges::count(reduced, axis) == 0; };
    size_t inner = order.size();
    for (; inner > 0 && is_kept(order[inner - 1]); --inner) sizes[2] *= x.sizes[order[inner - 1]];
    const std::span outer(order.data(), inner);
    std::ranges::stable_partition(outer, is_kept);
    for (const int64_t axis : outer) sizes[is_kept(axis) ? 0 : 1] *= x.sizes[axis];
  }

  // With an axis for each run, of which the last that is longer than 1 is contiguous.
  View merge(Binder& binder, const View& x) const {
    const std::optional<View> merged = x.permuted(order).reshaped(sizes);
    if (merged && merged->strides[sizes[2] > 1 ? 2 : 1] == 1) return *merged;
    return as_dense(binder, x, order).with_layout(sizes, dense_strides(sizes, {0, 1, 2}));
  }
};

// In descending order. Nothing if one is wrong or repeated.
std::optional<Dims> reduced_axes(const Ints& given, int64_t rank) {
  Dims axes = given.empty() ? row_major(rank) : Dims();
  for (const int64_t axis : given) axes.push_back(wrap_axis(axis, rank).value_or(-1));
  std::ranges::sort(axes, std::greater());
  if (axes.empty() || axes.back() < 0 || std::ranges::adjacent_find(axes) != axes.end()) return std::nullopt;
  return axes;
}

bool bind_reduce(Binder& binder, const Reduce& reduce) {
  constexpr int64_t kColumnUnit = 16;
  const Expr& expr = *reduce.expr;
  const View* x = binder.floats(*expr.operand(0));
  const std::optional<Dims> axes = x != nullptr ? reduced_axes(reduce.attrs.axes, x->rank()) : std::nullopt;
  if (!axes || (expr.op() == Op::GlobalPool && x->rank() != std::ssize(*axes) + 2)) return false;

  const Runs runs(*x, *axes);
  Dims sizes = x->sizes;
  const View in = runs.merge(binder, as_floats(binder, *x));
  for (const int64_t axis : *axes) sizes[axis] = 1;
  View out = binder.allocate(sizes, runs.order);
  for (const int64_t axis : reduce.attrs.keep_axes ? Dims() : *axes) out = out.without_axis(axis);
  binder.bind(*expr.result(), out);

  const auto count = static_cast<double>(in.numel());
  binder.add_step(
      {expr.op() == Op::GlobalPool ? "global pool" : "reduce", count},
      Tasks(binder.threads_for(count / 4), {in.sizes[0]}, {in.sizes[2], kColumnUnit}),
      [in, out, reduction = reduce.reduction](const Frame& frame, const Task& task) {
        const kernels::Rows<const float> from{static_cast<const float*>(frame.start(in)) + task.columns.begin,
                                              in.strides[0]};
        const kernels::Rows<float> to{static_cast<float*>(frame.start(out)) + task.columns.begin, in.sizes[2]};
        if (in.sizes[2] == 1)
          return kernels::reduce_rows(reduction, from.from(task.rows.begin), to[task.rows.begin], task.rows.size(),
                                      in.sizes[1]);
        for (int64_t row = task.rows.begin; row < task.rows.end; ++row)
          kernels::reduce_columns(reduction, {from[row], in.strides[1]}, to[row], in.sizes[1], task.columns.size());
      });
  return true;
}

Bind binding(Reduce reduce) {
  return [reduce = std::move(reduce)](Binder& binder) { return bind_reduce(binder, reduce); };
}

Bind reduce(Parts& parts, const Shared& /*shared*/) {
  static const std::map<Op, Reduction> reductions{{Op::Sum, Reduction::Sum},
                                                  {Op::Mean, Reduction::Mean},
                                                  {Op::ReduceMax, Reduction::Max},
                                                  {Op::ReduceMin, Reduction::Min}};
  const Expr& expr = parts.advance();
  return binding({&expr, reductions.at(expr.op()), expr.attrs<ReduceAttrs>()});
}

Bind global_pool(Parts& parts, const Shared& /*shared*/) {
  const Expr& expr = parts.advance();
  const auto [spatial_rank, flat] = expr.attrs<GlobalPoolAttrs>();
  Ints axes(spatial_rank);
  std::iota(axes.begin(), axes.end(), -spatial_rank);
  return binding({&expr, Reduction::Mean, {axes, !flat}});
}

Bind length(Parts& parts, const Shared& /*shared*/) {
  const Expr& expr = parts.advance();
  const Value* axes = argument_named(expr, "dim");
  const Value* dtype = argument_named(expr, "dtype");
  const std::optional<bool> keeps_axes = flag_named(expr, "keepdim");
  if (expr.operand(1)->immediate() != 2 || !axes->is_constant() || !keeps_axes ||
      (dtype != nullptr && !dtype->is_none()))
    return {};
  return binding(
      {&expr, Reduction::Length, {axes->is_none() ? Ints() : axes->constant().toIntVector(), *keeps_axes}});
}

TRACEFOLD_REGISTER_LOWERING(reduce, .ops = {Op::Sum, Op::Mean, Op::ReduceMax, Op::ReduceMin});
TRACEFOLD_REGISTER_LOWERING(global_pool, .ops = {Op::GlobalPool});
TRACEFOLD_REGISTER_LOWERING(length, .aten = "linalg_vector_norm norm.ScalarOpt_dim");

}  // namespace
}  // namespace tracefold::runtime
