// Linear layers and matrix products. A product with a matrix of weights imports as a linear layer.
#include <tracefold/core/ops/families/families.h>
#include <tracefold/core/ops/promotion.h>
#include <tracefold/core/ops/shape_rules.h>

namespace tracefold::rules {
namespace {

// Facts

Facts linear_facts(const Expr& expr) {
  const Shape& bias = input(expr, 2).shape;
  if (input(expr, 1).shape.rank() != 2 || (!expr.operand(2)->is_none() && bias.rank() != 1)) {
    return {.dtype = common_dtype(expr)};
  }
  Shape shape = with_min_rank(input(expr).shape, 1);
  shape.dims.back() = input(expr, 1).shape.at(0);
  return {.dtype = common_dtype(expr), .shape = shape};
}

Facts matmul_facts(const Expr& expr) {
  Shape left = input(expr).shape;
  Shape right = input(expr, 1).shape;
  if (left.min_rank() < 2 || right.min_rank() < 2) return {.dtype = common_dtype(expr)};
  left.dims.back() = 1;
  right.dims[right.dims.size() - 2] = 1;
  return {.dtype = common_dtype(expr), .shape = broadcast_pair(left, right)};
}

Facts grouped_linear_facts(const Expr& expr) {
  const int64_t groups = expr.attrs<GroupedLinearAttrs>().groups;
  const Dim rows = input(expr, 1).shape.at(0);
  Shape shape = with_min_rank(input(expr).shape, 2);
  shape.dims.back() = is_number(rows) && groups > 0 ? rows / groups : kUnknownDim;
  shape.open = false;
  return {.dtype = input(expr).dtype ? input(expr).dtype : input(expr, 1).dtype, .shape = shape};
}

// From ATen

Value* import_linear(Call& call) { return call.make(Op::Linear, {call[0], call[1], call.tensor_or_none(2)}); }

// Whether it is a matrix made from weights alone, which constant folding will turn into a constant.
bool is_weight_matrix(const Value& value) {
  constexpr int kMostSteps = 16;
  std::vector pending{&value};
  for (int steps = 0; steps < kMostSteps && !pending.empty(); ++steps) {
    const Value* next = pending.back();
    pending.pop_back();
    if (next->is_constant()) continue;
    if (next->producer() == nullptr || has_effect(*next->producer())) return false;
    pending.insert(pending.end(), next->producer()->operands().begin(), next->producer()->operands().end());
  }
  return pending.empty() && value.shape().rank() == 2 && value.facts().is_floating();
}

Value* linear_by_columns(Call& call, Value* x, Value* matrix, Value* bias) {
  return call.make(Op::Linear, {x, call.make(Op::Transpose, {matrix}, AxisPairAttrs{0, 1}), bias});
}

Value* import_matmul(Call& call) {
  if (is_weight_matrix(*call[1])) return linear_by_columns(call, call[0], call[1], call.constant({}));
  return call.make(Op::Matmul, {call[0], call[1]});
}

Value* import_addmm(Call& call) {
  const double beta = call.real(3);
  const double alpha = call.real(4);
  call.require(is_weight_matrix(*call[2]) && beta != 0 && alpha != 0);  // A zero factor hides NaN.
  const auto times = [&](Value* x, double factor) {
    return factor == 1 ? x : call.make(Op::Mul, {x, call.constant(factor)});
  };
  if (alpha == 1 && call[0]->shape().rank() == 1 && proven_equal(call[0]->shape().at(0), call[2]->shape().at(1))) {
    return linear_by_columns(call, call[1], call[2], times(call[0], beta));
  }
  return call.make(
      Op::Add, {times(linear_by_columns(call, call[1], call[2], call.constant({})), alpha), times(call[0], beta)});
}

// With offsets and a weight of three axes, the input is a matrix.
Value* import_grouped_mm(Call& call) {
  const Shape& weight = call[1]->shape();
  const auto is_known = [](Dim size) { return is_number(size) && size > 0; };
  call.require(weight.rank() == 3 && std::ranges::all_of(weight.dims, is_known) && call[2]->facts().is_tensor() &&
               call[3]->is_none() && call[4]->is_none());
  Value* rows = call.make(Op::Transpose, {call[1]}, AxisPairAttrs{1, 2});
  if (rows == nullptr) return nullptr;
  return call.make(Op::GroupedLinear, {call[0], call.make(Op::Flatten, {rows}, AxisPairAttrs{0, 1}), call[2]},
                   GroupedLinearAttrs{weight.at(0)});
}

// To ATen

// ATen wants each row to fill whole vectors, and leaves the rows after the last group unwritten.
Value* spell_grouped_linear(Speller& speller) {
  constexpr int64_t kStep = 8;
  const auto size = [&](Value* tensor, int64_t axis) { return speller.call("aten::size.int", {tensor, axis}); };
  const auto missing = [&](Value* count) {
    return speller.call("aten::remainder.int", {speller.call("aten::neg.int", {count}), kStep});
  };
  const auto fits = [](Dim count) { return is_number(count) && count % kStep == 0; };
  const bool needs_padding = !fits(speller[1]->shape().at(1)) || !fits(speller.expr().result()->shape().at(-1));
  Value* x = speller[0];
  Value* weight =
      speller.call("aten::unflatten.int", {speller[1], 0, Ints{speller.attrs<GroupedLinearAttrs>().groups, -1}});
  Value* outputs = size(weight, 1);
  if (needs_padding) {
    Value* zero = speller.call("aten::mul.int", {outputs, 0});
    const std::array amounts{zero, missing(size(weight, 2)), zero, missing(outputs)};
    x = speller.call("aten::constant_pad_nd", {x, speller.list(std::span(amounts).first(2), c10::IntType::get())});
    weight = speller.call("aten::constant_pad_nd", {weight, speller.list(amounts, c10::IntType::get())});
  }
  Value* product = speller.call(
      "aten::_grouped_mm", {speller.call("aten::contiguous", {x}),
                            speller.call("aten::transpose.int", {speller.call("aten::contiguous", {weight}), 1, 2}),
                            speller.call("aten::to.dtype", {speller[2], at::kInt})});
  if (needs_padding) product = speller.call("aten::narrow", {product, 1, 0, outputs});
  Value* ones = speller.call("aten::ones_like", {speller.call("aten::narrow", {product, 1, 0, 1}), at::kLong});
  Value* is_after = speller.call("aten::gt.Tensor", {speller.call("aten::cumsum", {ones, 0}),
                                                     speller.call("aten::select.int", {speller[2], 0, -1})});
  return speller.call("aten::masked_fill.Scalar", {product, is_after, 0});
}

}  // namespace

Family matrix_product_ops() {
  return {
      {.info = with_aten("aten::linear", {Op::Linear, "linear", 3, NoAttrs{}, linear_facts, Layer}),
       .spellings = {{"linear", import_linear}, {"addmm", import_addmm}}},
      {.info = {Op::GroupedLinear, "grouped_linear", 3, GroupedLinearAttrs{}, grouped_linear_facts},
       .spellings = {{"_grouped_mm", import_grouped_mm}},
       .spell_out = spell_grouped_linear},
      {.info = with_aten("aten::matmul", {Op::Matmul, "matmul", 2, NoAttrs{}, matmul_facts}),
       .spellings = {{"matmul mm bmm", import_matmul}}},
  };
}

}  // namespace tracefold::rules
