// The ops that change the order of the axes, or of the elements along them.
#include <tracefold/core/import/common_spellings.h>
#include <tracefold/core/ops/axis_rules.h>
#include <tracefold/core/ops/families/families.h>
#include <tracefold/core/ops/shape_rules.h>

#include <algorithm>

namespace tracefold::rules {
namespace {

// Facts

Facts permute_facts(const Expr& expr) {
  const Ints& axes = expr.attrs<AxesAttrs>().axes;
  Shape from = with_min_rank(input(expr).shape, std::ssize(axes));
  from.open = false;
  Shape shape = Shape::of({});
  for (const int64_t axis : axes) shape.dims.push_back(from.at(axis));
  return with_shape(expr, shape);
}

Axis permute_axis(const Expr& expr, int64_t axis) {
  const Ints& axes = expr.attrs<AxesAttrs>().axes;
  const int64_t rank = std::ssize(axes);
  return axis < -rank ? std::nullopt : Shape::of_rank(rank).from_end(axes[rank + axis]);
}

Facts transpose_facts(const Expr& expr) {
  Shape shape = input(expr).shape;
  const auto first = shape.index_of(expr.attrs<AxisPairAttrs>().first);
  const auto second = shape.index_of(expr.attrs<AxisPairAttrs>().second);
  if (first && second) {
    std::swap(shape.dims[*first], shape.dims[*second]);
  } else {
    std::ranges::fill(shape.dims, kUnknownDim);
  }
  return with_shape(expr, shape);
}

Axis transpose_axis(const Expr& expr, int64_t axis) {
  const Axis first = input(expr).shape.from_end(expr.attrs<AxisPairAttrs>().first);
  const Axis second = input(expr).shape.from_end(expr.attrs<AxisPairAttrs>().second);
  if (!first || !second) return std::nullopt;
  if (axis == first) return second;
  return axis == second ? first : axis;
}

Axis flip_axis(const Expr& expr, int64_t axis) {
  const auto flipped = from_end(input(expr).shape, expr.attrs<AxesAttrs>().axes);
  return flipped && std::ranges::count(*flipped, axis) == 0 ? Axis(axis) : std::nullopt;
}

// From ATen

bool has_matrix_input(Call& call) { return call[0]->shape().rank() == 2; }

// To ATen

Value* spell_permute(Speller& speller) {
  return speller.call("aten::permute", {speller[0], speller.attrs<AxesAttrs>().axes});
}

Value* spell_transpose(Speller& speller) {
  return speller.call("aten::transpose.int",
                      {speller[0], speller.attrs<AxisPairAttrs>().first, speller.attrs<AxisPairAttrs>().second});
}

Value* spell_flip(Speller& speller) {
  return speller.call("aten::flip", {speller[0], speller.attrs<AxesAttrs>().axes});
}

}  // namespace

Family reordering_ops() {
  return {
      {.info = {Op::Permute, "permute", 1, AxesAttrs{}, permute_facts, View, any_affine, permute_axis},
       .spellings = {{"permute", along_axes<Op::Permute>}},
       .spell_out = spell_permute},
      {.info = {Op::Transpose, "transpose", 1, AxisPairAttrs{}, transpose_facts, View, any_affine, transpose_axis},
       .spellings = {{"transpose.int", along_axis_pair<Op::Transpose>},
                     {"t numpy_T", unary_if(Op::Transpose, has_matrix_input, AxisPairAttrs{0, 1})},
                     {"mT", unary_if(Op::Transpose, always, AxisPairAttrs{-2, -1})}},
       .spell_out = spell_transpose},
      {.info = {Op::Flip, "flip", 1, AxesAttrs{}, same, None, any_affine, flip_axis},
       .spellings = {{"flip", along_axes<Op::Flip>}},
       .spell_out = spell_flip},
  };
}

}  // namespace tracefold::rules
