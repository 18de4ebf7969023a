// The ops that extend a tensor: by other tensors, or by a number.
#include <tracefold/core/ops/axis_rules.h>
#include <tracefold/core/ops/families/families.h>
#include <tracefold/core/ops/shape_rules.h>

#include <algorithm>
#include <cmath>

namespace tracefold::rules {
namespace {

// Facts

Facts concat_facts(const Expr& expr) {
  const int64_t axis = expr.attrs<AxisAttrs>().axis;
  Facts facts{.dtype = input(expr).dtype};
  Dim total = 0;
  for (const Value* operand : expr.operands()) {
    if (operand->facts().dtype != facts.dtype) facts.dtype.reset();
    const Dim size = operand->shape().at(axis);
    total = is_number(total) && is_number(size) ? total + size : kUnknownDim;
    // ATen skips an empty operand of rank 1, so only the others prove the rank.
    if (facts.shape.open && operand->shape().rank() > 1) facts.shape = operand->shape();
  }
  if (std::ranges::all_of(expr.operands(), [](const Value* operand) { return operand->shape().rank() == 1; })) {
    facts.shape = Shape::of_rank(1);
  }
  if (const auto index = facts.shape.index_of(axis)) facts.shape.dims[*index] = total;
  return facts;
}

Facts pad_facts(const Expr& expr) {
  const Ints& amounts = expr.attrs<PadAttrs>().amounts;
  Shape shape = with_min_rank(input(expr).shape, std::ssize(amounts) / 2);
  for (size_t pair = 0; pair < amounts.size() / 2; ++pair) {
    Dim& dim = shape.dims[shape.dims.size() - 1 - pair];
    const int64_t added = amounts[2 * pair] + amounts[(2 * pair) + 1];
    if (added != 0) dim = is_number(dim) ? std::max(dim + added, kUnknownDim) : kUnknownDim;
  }
  return with_shape(expr, shape);
}

Axis pad_axis(const Expr& expr, int64_t axis) {
  const Ints& amounts = expr.attrs<PadAttrs>().amounts;
  const int64_t pair = 2 * (-axis - 1);
  return pair >= std::ssize(amounts) || (amounts[pair] == 0 && amounts[pair + 1] == 0) ? Axis(axis) : std::nullopt;
}

Commutes zero_pad(const Expr& expr) { return {expr.attrs<PadAttrs>().value == 0 ? Scale::Any : Scale::None}; }

// From ATen

Value* import_concat(Call& call) {
  Values operands = call.elements(0);
  call.require(!operands.empty());
  return call.make(Op::Concat, std::move(operands), AxisAttrs{call.integer(1)});
}

Value* make_pad(Call& call, double value) {
  constexpr double kLargestExact = 1e15;
  Ints amounts = call.integers(1);
  call.require(amounts.size() % 2 == 0 && (call[0]->facts().is_floating() || std::abs(value) < kLargestExact));
  return call.make(Op::Pad, {call[0]}, PadAttrs{std::move(amounts), value});
}

Value* import_pad_with_mode(Call& call) {
  return call.text(2) == "constant" ? make_pad(call, call.real_or(3, 0)) : nullptr;
}

// To ATen

// Integer tensors reject some arguments unless they are integers too.
c10::IValue number(double value) {
  constexpr double kLargestExact = 1e15;
  if (value == std::trunc(value) && std::abs(value) < kLargestExact) return static_cast<int64_t>(value);
  return value;
}

Value* spell_concat(Speller& speller) {
  return speller.call("aten::cat", {speller.list(speller.expr().operands(), c10::TensorType::get()),
                                    speller.attrs<AxisAttrs>().axis});
}

Value* spell_pad(Speller& speller) {
  return speller.call("aten::constant_pad_nd",
                      {speller[0], speller.attrs<PadAttrs>().amounts, number(speller.attrs<PadAttrs>().value)});
}

}  // namespace

Family joining_ops() {
  return {
      {.info = {Op::Concat, "concat", kOneOrMore, AxisAttrs{}, concat_facts, Joins, any_affine,
                other_axis<AxisAttrs>},
       .spellings = {{"cat concat concatenate", import_concat}},
       .spell_out = spell_concat},
      {.info = {Op::Pad, "pad", 1, PadAttrs{}, pad_facts, None, zero_pad, pad_axis},
       .spellings = {{"constant_pad_nd", [](Call& c) { return make_pad(c, c.real(2)); }},
                     {"pad", import_pad_with_mode}},
       .spell_out = spell_pad},
  };
}

}  // namespace tracefold::rules
