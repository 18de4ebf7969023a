// Means, sums and extremes along axes.
#include <tracefold/core/import/common_spellings.h>
#include <tracefold/core/ops/axis_rules.h>
#include <tracefold/core/ops/families/families.h>
#include <tracefold/core/ops/shape_rules.h>

#include <algorithm>

namespace tracefold::rules {
namespace {

// Facts

Facts reduce_facts(const Expr& expr) {
  const auto& attrs = expr.attrs<ReduceAttrs>();
  Facts facts = floating(expr);
  const Shape& from = input(expr).shape;
  std::vector<bool> reduced(from.dims.size(), attrs.axes.empty());
  for (const int64_t axis : attrs.axes) {
    const auto index = from.index_of(axis);
    if (!index) return {.dtype = facts.dtype};
    reduced[*index] = true;
  }
  facts.shape = {{}, from.open && (attrs.keep_axes || !attrs.axes.empty())};
  for (size_t i = 0; i < reduced.size(); ++i) {
    if (!reduced[i] || attrs.keep_axes) facts.shape.dims.push_back(reduced[i] ? 1 : from.dims[i]);
  }
  return facts;
}

Axis reduce_axis(const Expr& expr, int64_t axis) {
  const auto& attrs = expr.attrs<ReduceAttrs>();
  const auto reduced = from_end(input(expr).shape, attrs.axes);
  if (!reduced || reduced->empty()) return std::nullopt;
  if (!attrs.keep_axes) return before_dropping(*reduced, axis);
  return std::ranges::count(*reduced, axis) == 0 ? Axis(axis) : std::nullopt;
}

// From ATen

template <Op kOp>
Value* import_reduce(Call& call) {
  const bool has_axes = call.size() > 2;
  if (kOp == Op::Mean || kOp == Op::Sum) call.require(call[call.size() - 1]->is_none());  // The dtype.
  if (!has_axes) return call.make(kOp, {call[0]});
  return call.make(kOp, {call[0]}, ReduceAttrs{call[1]->is_none() ? Ints() : call.integers(1), call.flag(2)});
}

template <Op kOp>
Value* import_reduce_one_axis(Call& call) {
  return call.make(kOp, {call[0]}, ReduceAttrs{{call.integer(1)}, call.flag(2)});
}

// To ATen

Value* spell_reduce(Speller& speller, const std::string& name) {
  return speller.call(name,
                      {speller[0], speller.attrs<ReduceAttrs>().axes, speller.attrs<ReduceAttrs>().keep_axes});
}

Value* spell_mean(Speller& speller) { return spell_reduce(speller, "aten::mean.dim"); }

Value* spell_sum(Speller& speller) { return spell_reduce(speller, "aten::sum.dim_IntList"); }

Value* spell_reduce_max(Speller& speller) { return spell_reduce(speller, "aten::amax"); }

Value* spell_reduce_min(Speller& speller) { return spell_reduce(speller, "aten::amin"); }

}  // namespace

Family reduction_ops() {
  return {
      {.info = {Op::Mean, "mean", 1, ReduceAttrs{}, reduce_facts, None, any_affine, reduce_axis},
       .spellings = {{"mean mean.dim", import_reduce<Op::Mean>}},
       .spell_out = spell_mean},
      {.info = {Op::Sum, "sum", 1, ReduceAttrs{}, reduce_facts, None, any_scale, reduce_axis},
       .spellings = {{"sum sum.dim_IntList", import_reduce<Op::Sum>}},
       .spell_out = spell_sum},
      {.info = {Op::ReduceMax, "reduce_max", 1, ReduceAttrs{}, reduce_facts, None, order_only, reduce_axis},
       .spellings = {{"max amax", import_reduce<Op::ReduceMax>},
                     {"max.dim", first_result(import_reduce_one_axis<Op::ReduceMax>)}},
       .spell_out = spell_reduce_max},
      {.info = {Op::ReduceMin, "reduce_min", 1, ReduceAttrs{}, reduce_facts, None, order_only, reduce_axis},
       .spellings = {{"min amin", import_reduce<Op::ReduceMin>},
                     {"min.dim", first_result(import_reduce_one_axis<Op::ReduceMin>)}},
       .spell_out = spell_reduce_min},
  };
}

}  // namespace tracefold::rules
