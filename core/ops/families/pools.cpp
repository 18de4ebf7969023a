// Pools over windows, and the average over all spatial axes.
#include <tracefold/core/import/common_spellings.h>
#include <tracefold/core/ops/axis_rules.h>
#include <tracefold/core/ops/families/families.h>
#include <tracefold/core/ops/shape_rules.h>

#include <algorithm>

namespace tracefold::rules {
namespace {

// Facts

Facts pool_facts(const Expr& expr) {
  const int64_t spatial_rank = std::ssize(expr.attrs<PoolAttrs>().kernel);
  Shape shape = with_min_rank(input(expr).shape, spatial_rank + 1);
  std::fill(shape.dims.end() - spatial_rank, shape.dims.end(), kUnknownDim);
  return {.dtype = input(expr).dtype, .shape = shape};
}

Axis pool_axis(const Expr& expr, int64_t axis) {
  return axis < -std::ssize(expr.attrs<PoolAttrs>().kernel) ? Axis(axis) : std::nullopt;
}

Commutes average(const Expr& expr) {
  const auto& pool = expr.attrs<PoolAttrs>();
  return {Scale::Any, !pool.count_padding || std::ranges::all_of(pool.padding, [](int64_t n) { return n == 0; })};
}

Facts global_pool_facts(const Expr& expr) {
  const auto [spatial_rank, flat] = expr.attrs<GlobalPoolAttrs>();
  Shape shape = with_min_rank(input(expr).shape, spatial_rank);  // ATen does not insist on channels.
  shape.dims.resize(shape.dims.size() - spatial_rank);
  if (!flat) shape.dims.append(spatial_rank, 1);
  return {.dtype = input(expr).dtype, .shape = shape};
}

Axis global_pool_axis(const Expr& expr, int64_t axis) {
  const auto [spatial_rank, flat] = expr.attrs<GlobalPoolAttrs>();
  if (flat) return axis - spatial_rank;
  return axis < -spatial_rank ? Axis(axis) : std::nullopt;
}

// From ATen

template <Op kOp, size_t kRank>
Value* import_pool(Call& call) {
  PoolAttrs attrs{
      .kernel = call.integers(1, kRank), .padding = call.integers(3, kRank), .dilation = Ints(kRank, 1)};
  attrs.stride = call.integers(2).empty() ? attrs.kernel : call.integers(2, kRank);
  attrs.ceil_mode = call.flag(kOp == Op::MaxPool ? 5 : 4);
  if (kOp == Op::MaxPool) {
    attrs.dilation = call.integers(4, kRank);
  } else {
    attrs.count_padding = call.flag(5);
    call.require(call.size() == 6 || call[6]->is_none());
  }
  call.require(all_at_least(attrs.stride, 1));
  return call.make(kOp, {call[0]}, std::move(attrs));
}

template <size_t kRank>
Value* import_adaptive_avg_pool(Call& call) {
  call.require(call.integers(1, kRank) == Ints(kRank, 1));
  return call.make(Op::GlobalPool, {call[0]}, GlobalPoolAttrs{kRank});
}

// To ATen

Value* spell_pool(Speller& speller) {
  const auto& pool = speller.attrs<PoolAttrs>();
  if (speller.expr().op() == Op::MaxPool) {
    return speller.call(fmt::format("aten::max_pool{}d", pool.kernel.size()),
                        {speller[0], pool.kernel, pool.stride, pool.padding, pool.dilation, pool.ceil_mode});
  }
  return speller.call(fmt::format("aten::avg_pool{}d", pool.kernel.size()),
                      {speller[0], pool.kernel, pool.stride, pool.padding, pool.ceil_mode, pool.count_padding});
}

Value* spell_global_pool(Speller& speller) {
  const auto [rank, flat] = speller.attrs<GlobalPoolAttrs>();
  if (!flat) return speller.call(fmt::format("aten::adaptive_avg_pool{}d", rank), {speller[0], Ints(rank, 1)});
  Ints axes;
  for (int64_t axis = -rank; axis < 0; ++axis) axes.push_back(axis);
  return speller.call("aten::mean.dim", {speller[0], axes});
}

}  // namespace

Family pool_ops() {
  return {
      {.info = {Op::MaxPool, "max_pool", 1, PoolAttrs{}, pool_facts, None, order_only, pool_axis},
       .spellings = {{"max_pool1d", import_pool<Op::MaxPool, 1>},
                     {"max_pool2d max_pool2d_with_indices", first_result(import_pool<Op::MaxPool, 2>)},
                     {"max_pool3d", import_pool<Op::MaxPool, 3>}},
       .spell_out = spell_pool},
      {.info = {Op::AvgPool, "avg_pool", 1, PoolAttrs{}, pool_facts, None, average, pool_axis},
       .spellings = {{"avg_pool1d", import_pool<Op::AvgPool, 1>},
                     {"avg_pool2d", import_pool<Op::AvgPool, 2>},
                     {"avg_pool3d", import_pool<Op::AvgPool, 3>}},
       .spell_out = spell_pool},
      {.info = {Op::GlobalPool, "global_pool", 1, GlobalPoolAttrs{}, global_pool_facts, None, any_affine,
                global_pool_axis},
       .spellings = {{"adaptive_avg_pool1d", import_adaptive_avg_pool<1>},
                     {"adaptive_avg_pool2d", import_adaptive_avg_pool<2>},
                     {"adaptive_avg_pool3d", import_adaptive_avg_pool<3>}},
       .spell_out = spell_global_pool},
  };
}

}  // namespace tracefold::rules
