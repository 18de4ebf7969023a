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

}  // namespace

Family matrix_product_ops() {
  return {
      {.info = with_aten("aten::linear", {Op::Linear, "linear", 3, NoAttrs{}, linear_facts, Layer}),
       .spellings = {{"linear", import_linear}, {"addmm", import_addmm}}},
      {.info = with_aten("aten::matmul", {Op::Matmul, "matmul", 2, NoAttrs{}, matmul_facts}),
       .spellings = {{"matmul mm bmm", import_matmul}}},
  };
}

}  // namespace tracefold::rules
