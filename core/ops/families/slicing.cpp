// The ops that take parts of a tensor along one axis.
#include <tracefold/core/ops/axis_rules.h>
#include <tracefold/core/ops/families/families.h>
#include <tracefold/core/ops/shape_rules.h>

#include <algorithm>
#include <numeric>

namespace tracefold::rules {
namespace {

// Facts

// The input's facts with one axis resized. If the axis cannot be placed, any listed axis might be the one.
Facts resized(const Expr& expr, int64_t axis, Dim size) {
  Shape shape = input(expr).shape;
  if (const auto index = shape.index_of(axis)) {
    shape.dims[*index] = size;
  } else if (axis >= 0) {
    std::ranges::fill(shape.dims, kUnknownDim);
  }
  return with_shape(expr, shape);
}

Facts slice_facts(const Expr& expr) {
  const auto [axis, start, end, step] = expr.attrs<SliceAttrs>();
  if (start == 0 && end == kToTheEnd && step == 1) return input(expr);
  const Dim size = input(expr).shape.at(axis);
  if (!is_number(size)) return resized(expr, axis, kUnknownDim);
  const auto place = [&](int64_t index) { return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size); };
  const int64_t span = place(end) - place(start);
  return resized(expr, axis, span > 0 ? ((span - 1) / step) + 1 : 0);
}

Facts select_facts(const Expr& expr) { return dropped(expr, expr.attrs<SelectAttrs>().axis); }

Axis select_axis(const Expr& expr, int64_t axis) {
  const Axis dropped = input(expr).shape.from_end(expr.attrs<SelectAttrs>().axis);
  return dropped ? Axis(before_dropping({*dropped}, axis)) : std::nullopt;
}

// From ATen

Value* import_slice(Call& call) {
  const SliceAttrs attrs{call.integer(1), call.integer_or(2, 0), call.integer_or(3, kToTheEnd), call.integer(4)};
  call.require(attrs.step > 0);
  return call.make(Op::Slice, {call[0]}, attrs);
}

Value* import_select(Call& call) {
  return call.make(Op::Select, {call[0]}, SelectAttrs{call.integer(1), call.integer(2)});
}

// To ATen

Value* spell_slice(Speller& speller) {
  const auto [axis, start, end, step] = speller.attrs<SliceAttrs>();
  return speller.call("aten::slice.Tensor", {speller[0], axis, start, end, step});
}

Value* spell_select(Speller& speller) {
  return speller.call("aten::select.int",
                      {speller[0], speller.attrs<SelectAttrs>().axis, speller.attrs<SelectAttrs>().index});
}

Values spell_split(Speller& speller) {
  const auto& split = speller.attrs<SplitAttrs>();
  Value* pieces = nullptr;
  if (split.chunks > 0) {
    pieces = speller.call("aten::chunk", {speller[0], split.chunks, split.axis});
  } else if (split.size > 0) {
    pieces = speller.call("aten::split.Tensor", {speller[0], split.size, split.axis});
  } else {
    pieces = speller.call("aten::split_with_sizes", {speller[0], split.sizes, split.axis});
  }
  return speller.emit(Op::Unpack, {pieces}, {}, {speller.expr().results().size(), c10::TensorType::get()})
      ->results();
}

}  // namespace

Facts split(const Expr& expr, size_t piece) {
  const auto& attrs = expr.attrs<SplitAttrs>();
  if (piece < attrs.sizes.size()) return resized(expr, attrs.axis, std::max(attrs.sizes[piece], kUnknownDim));
  const Dim total = input(expr).shape.at(attrs.axis);
  if (expr.results().size() == 1) return input(expr);
  if (!is_number(total)) return resized(expr, attrs.axis, kUnknownDim);
  const int64_t size = attrs.chunks > 0 ? (total / attrs.chunks) + (total % attrs.chunks != 0 ? 1 : 0)
                                        : std::clamp<int64_t>(attrs.size, 0, total);
  return resized(expr, attrs.axis,
                 std::max(std::min(size, total - (size * static_cast<int64_t>(piece))), kUnknownDim));
}

Ints piece_sizes(const Expr& split, int64_t total) {
  const auto& attrs = split.attrs<SplitAttrs>();
  if (total <= 0) return {};
  Ints sizes = attrs.sizes;
  if (sizes.empty()) {
    const int64_t size = attrs.chunks > 0 ? ((total - 1) / attrs.chunks) + 1 : std::min(attrs.size, total);
    if (size <= 0 || std::cmp_not_equal(((total - 1) / size) + 1, split.results().size())) return {};
    sizes.assign(split.results().size(), size);
    sizes.back() = ((total - 1) % size) + 1;
  }
  const auto fits = [&](int64_t size) { return size >= 0 && size <= total; };
  const bool is_whole = std::ranges::all_of(sizes, fits) && std::reduce(sizes.begin(), sizes.end()) == total;
  return is_whole && sizes.size() == split.results().size() ? sizes : Ints();
}

Family slicing_ops() {
  return {
      {.info = {Op::Slice, "slice", 1, SliceAttrs{}, slice_facts, View, any_affine, other_axis<SliceAttrs>},
       .spellings = {{"slice.Tensor", import_slice}},
       .spell_out = spell_slice},
      {.info = {Op::Select, "select", 1, SelectAttrs{}, select_facts, View, any_affine, select_axis},
       .spellings = {{"select.int", import_select}},
       .spell_out = spell_select},
      // `recognize` imports it, because ATen takes two expressions: a list of pieces, and its unpacking.
      {.info = {Op::Split, "split", 1, SplitAttrs{}, nullptr, View, any_affine, other_axis<SplitAttrs>},
       .spell_out_results = spell_split},
  };
}

}  // namespace tracefold::rules
