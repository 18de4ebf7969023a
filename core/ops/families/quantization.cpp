// A model's own fake quantizes, and the ops with which passes put a graph, or its weights, into fewer bits.
#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ops/families/families.h>
#include <tracefold/core/ops/promotion.h>
#include <tracefold/core/ops/shape_rules.h>

#include <algorithm>
#include <array>
#include <cfloat>

namespace tracefold::rules {
namespace {

// Facts

Facts threshold_facts(const Expr& expr) {
  const Facts& low = input(expr, 2);
  const Facts& high = input(expr, 3);
  const bool are_reals =
      low.type->kind() == c10::TypeKind::FloatType && high.type->kind() == c10::TypeKind::FloatType;
  return {.dtype = are_reals ? c10::get_default_dtype_as_scalartype() : promote(low, high),
          .shape = broadcast(expr)};
}

Facts dequantize_facts(const Expr& expr) { return {.dtype = input(expr, 1).dtype, .shape = broadcast(expr)}; }

Facts decompress_facts(const Expr& expr) {
  return {.dtype = at::kFloat,
          .shape = Shape::of({input(expr).shape.at(0), expr.attrs<DecompressAttrs>().columns})};
}

// From ATen

// The arguments after x, scale and zero point.
FakeQuantizeAttrs read_grid(Call& call) {
  const bool per_channel = call.expr().callee()->name().find("per_channel") != std::string::npos;
  const size_t first = per_channel ? 4 : 3;
  const FakeQuantizeAttrs attrs{call.integer(first), call.integer(first + 1), per_channel,
                                per_channel ? call.integer(3) : 0};
  call.require(attrs.min < attrs.max && attrs.min >= INT32_MIN && attrs.max <= INT32_MAX);
  return attrs;
}

Value* import_fake_quantize(Call& call) {
  return call.make(Op::FakeQuantize, {call[0], call[1], call[2], call.constant({})}, read_grid(call));
}

// Its zero point is a real number, which it rounds and clamps.
Value* import_learnable_fake_quantize(Call& call) {
  const FakeQuantizeAttrs attrs = read_grid(call);
  call.require(call[1]->facts().dtype == at::kFloat && call[2]->facts().dtype == at::kFloat);
  Value* rounded = call.make(Op::Opaque, {call[2]}, OpaqueAttrs{Callee::get("aten::round")});
  Value* clamped =
      call.make(Op::Clamp, {rounded}, ClampAttrs{static_cast<double>(attrs.min), static_cast<double>(attrs.max)});
  return call.make(Op::FakeQuantize,
                   {call[0], call[1], call.make(Op::Cast, {clamped}, CastAttrs{at::kInt}), call.constant({})},
                   attrs);
}

// Whether nothing can write between the two.
bool follows_closely(const Expr& later, const Expr& earlier) {
  constexpr int kMostSteps = 16;
  const Expr* expr = &earlier;
  for (int step = 0; step < kMostSteps && expr != &later && !has_effect(*expr); ++step) expr = expr->next();
  return expr == &later;
}

// A number, or a tensor made from the module's own in a few steps. A choice between activations is no fake
// quantize.
bool is_parameter(const Value* level, int steps = 6) {
  if (level->is_constant()) return level->is_immediate() || level->is_constant_tensor();
  const Expr* source = level->producer();
  return steps > 0 && source != nullptr && level->facts().is_tensor() && source->blocks().empty() &&
         std::ranges::all_of(source->operands(), [&](const Value* operand) {
           return operand->is_constant() || is_parameter(operand, steps - 1);
         });
}

// where(x > t, high, low)
Value* import_threshold(Call& call) {
  const Expr* above = call[0]->produced_by(Op::Opaque);
  if (above == nullptr || !above->callee()->is_aten("gt") || above->operands().size() != 2 ||
      !follows_closely(call.expr(), *above)) {
    return nullptr;
  }
  call.require(is_parameter(call[1]) && is_parameter(call[2]));
  return call.make(Op::Threshold, {above->operand(0), above->operand(1), call[2], call[1], call.constant({})});
}

// To ATen

Value* with_gain(Speller& speller) {
  Value* gain = speller.expr().operands().back();
  return gain->is_none()
             ? speller[0]
             : speller.call(gain->is_immediate() ? "aten::mul.Scalar" : "aten::mul.Tensor", {speller[0], gain});
}

Value* spell_fake_quantize(Speller& speller) {
  const auto [min, max, per_channel, axis] = speller.attrs<FakeQuantizeAttrs>();
  if (per_channel)
    return speller.call("aten::fake_quantize_per_channel_affine",
                        {with_gain(speller), speller[1], speller[2], axis, min, max});
  return speller.call(fmt::format("aten::fake_quantize_per_tensor_affine{}",
                                  speller[1]->facts().is_tensor() ? ".tensor_qparams" : ""),
                      {with_gain(speller), speller[1], speller[2], min, max});
}

Value* spell_threshold(Speller& speller) {
  constexpr std::array kOverloads{"self", "ScalarOther", "ScalarSelf", "Scalar"};
  const auto is_number = [&](size_t slot) { return speller[slot]->facts().is_tensor() ? 0 : 1; };
  Value* above =
      speller.call(is_number(1) != 0 ? "aten::gt.Scalar" : "aten::gt.Tensor", {with_gain(speller), speller[1]});
  return speller.call(fmt::format("aten::where.{}", kOverloads.at(is_number(2) + (2 * is_number(3)))),
                      {above, speller[3], speller[2]});
}

Value* spell_quantize(Speller& speller) {
  const auto [scale, zero_point, max] = speller.attrs<QuantizeAttrs>();
  if (scale != 0)
    return speller.call("aten::fake_quantize_per_tensor_affine", {speller[0], scale, zero_point, int64_t{0}, max});
  Value* largest = speller.call("aten::amax", {speller.call("aten::abs", {speller[0]}), Ints{-1}, true});
  Value* step =
      speller.call("aten::clamp_min", {speller.call("aten::div.Scalar", {largest, 127.0}), double{FLT_MIN}});
  return speller.call("aten::mul.Tensor",
                      {speller.call("aten::round", {speller.call("aten::div.Tensor", {speller[0], step})}), step});
}

Value* spell_dequantize(Speller& speller) {
  return speller.call(
      "aten::mul.Tensor",
      {speller[2]->is_none() ? speller[0] : speller.call("aten::sub.Tensor", {speller[0], speller[2]}),
       speller[1]});
}

Value* spell_decompress(Speller& speller) {
  const auto& attrs = speller.attrs<DecompressAttrs>();
  Value* values = speller[0];
  if (attrs.bits == 4) {
    const std::array halves{speller.call("aten::bitwise_and.Scalar", {values, int64_t{15}}),
                            speller.call("aten::bitwise_right_shift.Tensor_Scalar", {values, int64_t{4}})};
    values = speller.call("aten::cat", {speller.list(halves, c10::TensorType::get()), int64_t{-1}});
  }
  Value* floats = speller.call("aten::to.dtype", {values, at::kFloat});
  if (attrs.bits == 16) return floats;
  floats = speller.call("aten::mul.Tensor", {floats, speller[1]});
  if (!speller[2]->is_none()) floats = speller.call("aten::add.Tensor", {floats, speller[2]});
  Value* padded = speller.call("aten::flatten.using_ints", {floats, int64_t{1}});
  return speller.call("aten::narrow", {padded, int64_t{1}, int64_t{0}, attrs.columns});
}

}  // namespace

Family quantization_ops() {
  return {
      {.info = {Op::FakeQuantize, "fake_quantize", 4, FakeQuantizeAttrs{}, same},
       .spellings = {{"fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine.tensor_qparams "
                      "fake_quantize_per_channel_affine",
                      import_fake_quantize},
                     {"_fake_quantize_learnable_per_tensor_affine _fake_quantize_learnable_per_channel_affine",
                      import_learnable_fake_quantize}},
       .spell_out = spell_fake_quantize},
      {.info = {Op::Threshold, "threshold", 5, NoAttrs{}, threshold_facts},
       .spellings = {{"where.self where.Scalar where.ScalarSelf where.ScalarOther", import_threshold}},
       .spell_out = spell_threshold},
      {.info = {Op::Quantize, "quantize", 1, QuantizeAttrs{}, same}, .spell_out = spell_quantize},
      {.info = {Op::Dequantize, "dequantize", 3, NoAttrs{}, dequantize_facts}, .spell_out = spell_dequantize},
      {.info = {Op::Decompress, "decompress", 3, DecompressAttrs{}, decompress_facts},
       .spell_out = spell_decompress},
  };
}

}  // namespace tracefold::rules
