// A model that arrives quantized spells its rounding and its weights out as arithmetic on integers.
#include <tracefold/core/aten/interpreter.h>
#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/constants.h>
#include <tracefold/passes/weights/sources.h>

#include <ATen/ExpandUtils.h>
#include <ATen/ops/scalar_tensor.h>

#include <cmath>

namespace tracefold {
namespace {

// `(values - zero_point) * scale`. All three have the same rank.
struct Integers {
  at::Tensor values;
  at::Tensor zero_point;
  at::Tensor scale;
};

Value* before_conversions(Value* value) {
  while (value->producer() != nullptr && is_conversion(*value->producer()) && value->facts().is_floating())
    value = value->producer()->operand(0);
  return value;
}

// Undefined unless it is constant, and broadcasts to the values.
at::Tensor parameter_for(const at::Tensor& values, Value& value) {
  const auto number = value.immediate();
  const at::Tensor tensor = number ? at::scalar_tensor(*number) : constant_tensor_of(value);
  if (!tensor.defined() || tensor.is_complex() || !at::is_expandable_to(tensor.sizes(), values.sizes())) return {};
  Ints sizes(values.dim() - tensor.dim(), 1);
  sizes.insert(sizes.end(), tensor.sizes().begin(), tensor.sizes().end());
  return tensor.to(values.device(), at::kFloat).reshape(sizes);
}

std::optional<Integers> read_product(Value* steps, Value* scale, Value* zero) {
  const Expr* difference = before_conversions(steps)->produced_by(Op::Sub);
  Value* bytes = before_conversions(difference != nullptr ? difference->operand(0) : steps);
  if (bytes->facts().dtype != at::kChar && bytes->facts().dtype != at::kByte) return std::nullopt;
  const at::Tensor values = constant_tensor_of(*bytes);
  if (!values.defined()) return std::nullopt;
  const Integers integers{values, parameter_for(values, difference != nullptr ? *difference->operand(1) : *zero),
                          parameter_for(values, *scale)};
  return integers.zero_point.defined() && integers.scale.defined() ? std::optional(integers) : std::nullopt;
}

std::optional<Integers> read_weight(Value* weight, Value* zero) {
  Expr* source = before_conversions(weight)->producer();
  if (source == nullptr) return std::nullopt;
  if (source->op() == Op::Mul) {
    const auto integers = read_product(source->operand(0), source->operand(1), zero);
    return integers ? integers : read_product(source->operand(1), source->operand(0), zero);
  }
  if (source->op() != Op::Transpose && source->op() != Op::Permute && source->op() != Op::Identity)
    return std::nullopt;
  const auto moved = [&](const at::Tensor& part) { return evaluate(*source, {part}).front().toTensor(); };
  const auto inner = read_weight(source->operand(0), zero);
  return inner ? std::optional(Integers{moved(inner->values), moved(inner->zero_point), moved(inner->scale)})
               : std::nullopt;
}

// The kernels want signed bytes with no zero point, and no axis before the scale's own.
Integers simplified(Integers integers) {
  auto& [values, zero_point, scale] = integers;
  if (values.scalar_type() != at::kChar || zero_point.any().item<bool>()) {
    const at::Tensor steps = values.sub(zero_point);
    if (steps.to(at::kChar).eq(steps).all().item<bool>())
      integers = {steps.to(at::kChar), zero_point.mul(0), scale};
  }
  if (scale.dim() > 2 && scale.size(0) == 1) scale = scale.squeeze(0);
  return integers;
}

class RecognizeQuantized final : public Pass {
  const Pattern x_ = is_var();
  const Pattern inverse_ = is_immediate();
  const Pattern zero_point_ = is_immediate();
  const Pattern scale_ = is_immediate();
  const Pattern clamp_ =
      is_op(Op::Clamp, {(is_op("aten::round", {(x_ * inverse_).shared()}).shared() + zero_point_).shared()})
          .shared();
  const Pattern bytes_ = is_op(Op::Cast, {clamp_}).shared();
  const Pattern rounding_ = (is_op(Op::Cast, {bytes_}) - zero_point_) * scale_;

  Outcome visit(Expr& expr, Rewriter& rewriter) override {
    rewriter.keeps_rounding();  // What reads it may round again, to a grid that is recognized next.
    if (const auto slot = weight_slot(expr)) return recognize_weight(expr, *slot, rewriter);
    const std::optional<Match> found = expr.op() == Op::Mul ? match(rounding_, expr.result()).match : std::nullopt;
    return found ? recognize_rounding(*found, rewriter) : Outcome::ignored();
  }

  Outcome recognize_rounding(const Match& match, Rewriter& rewriter) const {
    const auto number = [&](const Pattern& pattern) { return match[pattern]->immediate().value_or(0); };
    const auto [min, max] = match.expr(clamp_).attrs<ClampAttrs>();
    const double zero_point = number(zero_point_);
    const auto dtype = match[bytes_]->facts().dtype;
    const double lowest = dtype == at::kChar ? INT8_MIN : 0;
    const auto is_byte = [&](double level) {
      return level == std::round(level) && level >= lowest && level <= lowest + UINT8_MAX;
    };
    if ((dtype != at::kChar && dtype != at::kByte) || !is_byte(min) || !is_byte(max) || !is_byte(zero_point) ||
        zero_point < min || zero_point > max)
      return decline("its integers do not lie on a grid of 8 bits that holds zero");
    const bool is_inverse = std::abs((number(scale_) * number(inverse_)) - 1) < 1e-7;
    if (!is_inverse || static_cast<float>(number(scale_)) <= 0)
      return decline("it is dequantized with another scale than it was quantized with");
    Value* x = match[x_];
    if (match.root()->facts().dtype != at::kFloat || x->facts().dtype.value_or(at::kFloat) != at::kFloat)
      return decline("it does not round f32");
    if (!x->facts().dtype) x = rewriter.create(Op::Cast, {x}, CastAttrs{at::kFloat});
    const QuantizeAttrs grid{static_cast<float>(number(scale_)), std::lround(zero_point - min),
                             std::lround(max - min)};
    return rewriter.replace(match.root(), rewriter.create(Op::Quantize, {x}, grid));
  }

  Outcome recognize_weight(Expr& reader, size_t slot, Rewriter& rewriter) {
    Value* weight = reader.operand(slot);
    const std::optional<Integers> found = read_weight(weight, rewriter.constant(0));
    const at::Tensor expected = found ? constant_tensor_of(*weight) : at::Tensor();
    if (!found || !expected.defined() || !expected.is_floating_point() || expected.scalar_type() == at::kDouble)
      return Outcome::ignored();
    const auto [values, zero_point, scale] = simplified(*found);
    const double rounding = expected.scalar_type() == at::kFloat ? 0x1p-22 : 0x1p-7;
    if (!values.sub(zero_point).mul(scale).allclose(expected.to(at::kFloat), rounding, 0))
      return decline("its weight is not its integers times their scale");

    // Tied weights stay one.
    Values& parts = parts_[elements_of(values)];
    const bool has_zero_point = zero_point.any().item<bool>();
    if (parts.empty() || !parts[1]->tensor().equal(scale) || has_zero_point || !parts[2]->is_none()) {
      parts = {rewriter.constant(values), rewriter.constant(scale),
               rewriter.constant(has_zero_point ? c10::IValue(zero_point) : c10::IValue())};
    }
    Values operands = reader.operands();
    operands[slot] = rewriter.create(Op::Dequantize, parts);
    if (expected.scalar_type() != at::kFloat)
      operands[slot] = rewriter.create(Op::Cast, {operands[slot]}, CastAttrs{expected.scalar_type()});
    rewriter.rebuild(reader, operands);
    return rewriter.done();
  }

  std::map<Elements, Values> parts_;
};

TRACEFOLD_REGISTER_PASS(
    RecognizeQuantized,
    {.summary = "Finds the rounding to 8 bits and the integer weights of a model that arrives quantized",
     .example = "conv((bytes(x / s + z) - z) * s, i8 * t)  =>  conv(quantize(x), dequantize(i8, t))",
     .stage = Stage::Prepare,
     .required = {"AttrToConstant"},
     .before = {"ConstantFold", "NormElemWise"},
     .run_once = true});

}  // namespace
}  // namespace tracefold
