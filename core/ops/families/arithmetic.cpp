// Arithmetic on two operands, with broadcasting. One of them may be an immediate: a constant number.
#include <tracefold/core/ops/axis_rules.h>
#include <tracefold/core/ops/families/families.h>
#include <tracefold/core/ops/promotion.h>
#include <tracefold/core/ops/shape_rules.h>

namespace tracefold::rules {
namespace {

// Facts

constexpr Trait kBinary = Elementwise | Joins;

Facts arithmetic_facts(const Expr& expr) {
  return {.dtype = promote(input(expr), input(expr, 1)), .shape = broadcast(expr)};
}

Facts division_facts(const Expr& expr) {
  Facts facts = arithmetic_facts(expr);
  if (!facts.is_floating()) facts.dtype.reset();
  return facts;
}

Commutes by_constant(const Expr& expr) { return {expr.operand(1)->is_constant() ? Scale::Any : Scale::None}; }

// From ATen

// A tensor, or an immediate. A trace that was never saved still marks which 0-dim tensors were Python numbers.
Value* arithmetic_operand(Call& call, size_t slot) {
  Value* value = call[slot];
  if (slot == 1 && value->is_constant_tensor() && value->tensor().unsafeGetTensorImpl()->is_wrapped_number()) {
    value = call.constant(value->tensor().item());
  }
  call.require(value->facts().is_tensor() || value->is_immediate());
  return value;
}

template <Op kOp>
Value* import_binary(Call& call) {
  return call.make(kOp, {call[0], arithmetic_operand(call, 1)});
}

Value* make_sum(Call& call, Op op, Value* left, Value* right) {
  const double alpha = call.real(2);
  if (alpha == 1) return call.make(op, {left, right});
  call.require(left->facts().is_floating() && (right->facts().is_tensor() || right->is_immediate()));
  const double factor = op == Op::Add ? alpha : -alpha;
  if (const auto number = right->immediate()) return call.make(Op::Add, {left, call.constant(*number * factor)});
  return call.make(Op::WeightedSum, {left, right}, WeightedSumAttrs{1, factor});
}

Value* import_add(Call& call) { return make_sum(call, Op::Add, call[0], arithmetic_operand(call, 1)); }

Value* import_sub(Call& call) { return make_sum(call, Op::Sub, call[0], arithmetic_operand(call, 1)); }

Value* import_reversed_sub(Call& call) { return make_sum(call, Op::Sub, arithmetic_operand(call, 1), call[0]); }

// To ATen

Value* spell_commutative(Speller& speller, const std::string& of_tensors, const std::string& with_number) {
  if (!speller[0]->facts().is_tensor()) return speller.call(with_number, {speller[1], speller[0]});
  return speller.call(speller[1]->facts().is_tensor() ? of_tensors : with_number, {speller[0], speller[1]});
}

Value* spell_add(Speller& speller) { return spell_commutative(speller, "aten::add.Tensor", "aten::add.Scalar"); }

Value* spell_sub(Speller& speller) {
  if (!speller[0]->facts().is_tensor()) return speller.call("aten::rsub.Scalar", {speller[1], speller[0]});
  return speller.call(speller[1]->facts().is_tensor() ? "aten::sub.Tensor" : "aten::sub.Scalar",
                      {speller[0], speller[1]});
}

Value* spell_mul(Speller& speller) { return spell_commutative(speller, "aten::mul.Tensor", "aten::mul.Scalar"); }

Value* spell_div(Speller& speller) {
  if (!speller[0]->facts().is_tensor())
    return speller.call("aten::mul.Scalar", {speller.call("aten::reciprocal", {speller[1]}), speller[0]});
  return speller.call(speller[1]->facts().is_tensor() ? "aten::div.Tensor" : "aten::div.Scalar",
                      {speller[0], speller[1]});
}

Value* spell_min(Speller& speller) { return spell_commutative(speller, "aten::minimum", "aten::clamp_max"); }

Value* spell_max(Speller& speller) { return spell_commutative(speller, "aten::maximum", "aten::clamp_min"); }

Value* spell_weighted_sum(Speller& speller) {
  const auto [left, right] = speller.attrs<WeightedSumAttrs>();
  if (left == 1) return speller.call("aten::add.Tensor", {speller[0], speller[1], right});
  if (right == 1) return speller.call("aten::add.Tensor", {speller[1], speller[0], left});
  return speller.call("aten::add.Tensor",
                      {speller.call("aten::mul.Scalar", {speller[0], left}), speller[1], right});
}

}  // namespace

Family arithmetic_ops() {
  return {
      {.info = {Op::Add, "add", 2, NoAttrs{}, arithmetic_facts, kBinary | Sums | Commutative, any_scale},
       .spellings = {{"add.Tensor add.Scalar", import_add}},
       .spell_out = spell_add},
      {.info = {Op::Sub, "sub", 2, NoAttrs{}, arithmetic_facts, kBinary | Sums, any_scale},
       .spellings = {{"sub.Tensor sub.Scalar", import_sub}, {"rsub.Tensor rsub.Scalar", import_reversed_sub}},
       .spell_out = spell_sub},
      {.info = {Op::Mul, "mul", 2, NoAttrs{}, arithmetic_facts, Elementwise | Commutative, by_constant},
       .spellings = {{"mul.Tensor mul.Scalar multiply.Tensor multiply.Scalar", import_binary<Op::Mul>}},
       .spell_out = spell_mul},
      {.info = {Op::Div, "div", 2, NoAttrs{}, division_facts, Elementwise, by_constant},
       .spellings = {{"div.Tensor div.Scalar divide.Tensor divide.Scalar true_divide.Tensor true_divide.Scalar",
                      import_binary<Op::Div>}},
       .spell_out = spell_div},
      {.info = {Op::Min, "min", 2, NoAttrs{}, arithmetic_facts, kBinary | Commutative, order_only},
       .spellings = {{"minimum min.other", [](Call& c) { return c.make(Op::Min, {c[0], c[1]}); }}},
       .spell_out = spell_min},
      {.info = {Op::Max, "max", 2, NoAttrs{}, arithmetic_facts, kBinary | Commutative, order_only},
       .spellings = {{"maximum max.other", [](Call& c) { return c.make(Op::Max, {c[0], c[1]}); }}},
       .spell_out = spell_max},
      {.info = {Op::WeightedSum, "weighted_sum", 2, WeightedSumAttrs{}, arithmetic_facts, kBinary | Sums,
                any_scale},
       .spell_out = spell_weighted_sum},
  };
}

}  // namespace tracefold::rules
