// Activations. A relu, a relu6 and a hardtanh are all clamps.
#include <tracefold/core/import/common_spellings.h>
#include <tracefold/core/ops/axis_rules.h>
#include <tracefold/core/ops/families/families.h>
#include <tracefold/core/ops/shape_rules.h>

#include <cmath>

namespace tracefold::rules {
namespace {

// Facts

constexpr Trait kActivation = Elementwise | Activation;

Commutes clamp_at_zero(const Expr& expr) {
  const auto [min, max] = expr.attrs<ClampAttrs>();
  return {(min == 0 || std::isinf(min)) && (max == 0 || std::isinf(max)) ? Scale::Positive : Scale::None};
}

// From ATen

Value* make_clamp(Call& call, double min, double max) {
  call.require(call[0]->facts().is_floating() && min <= max && (min != -kInfinity || max != kInfinity));
  return call.make(Op::Clamp, {call[0]}, ClampAttrs{min, max});
}

Value* import_clamp(Call& call) {
  return make_clamp(call, call.real_or(1, -kInfinity), call.real_or(2, kInfinity));
}

Value* import_leaky_relu(Call& call) { return call.make(Op::LeakyRelu, {call[0]}, LeakyReluAttrs{call.real(1)}); }

Value* import_gelu(Call& call) { return call.make(Op::Gelu, {call[0]}, GeluAttrs{call.text(1) == "tanh"}); }

// To ATen

Value* spell_clamp(Speller& speller) {
  const auto [min, max] = speller.attrs<ClampAttrs>();
  if (max == kInfinity)
    return min == 0 ? speller.activation("aten::relu", {speller[0]})
                    : speller.activation("aten::clamp_min", {speller[0], min});
  if (min == -kInfinity) return speller.activation("aten::clamp_max", {speller[0], max});
  return speller.activation("aten::hardtanh", {speller[0], min, max});
}

Value* spell_leaky_relu(Speller& speller) {
  return speller.activation("aten::leaky_relu", {speller[0], speller.attrs<LeakyReluAttrs>().slope});
}

Value* spell_gelu(Speller& speller) {
  return speller.call("aten::gelu", {speller[0], std::string(speller.attrs<GeluAttrs>().tanh ? "tanh" : "none")});
}

}  // namespace

Family activation_ops() {
  return {
      {.info = {Op::Clamp, "clamp", 1, ClampAttrs{}, same, kActivation, clamp_at_zero},
       .spellings = {{"relu", unary_if(Op::Clamp, always)},
                     {"relu6", [](Call& c) { return make_clamp(c, 0, 6); }},
                     {"hardtanh clamp clip", import_clamp},
                     {"clamp_min", [](Call& c) { return make_clamp(c, c.real(1), kInfinity); }},
                     {"clamp_max", [](Call& c) { return make_clamp(c, -kInfinity, c.real(1)); }}},
       .spell_out = spell_clamp},
      {.info = {Op::LeakyRelu, "leaky_relu", 1, LeakyReluAttrs{}, floating, kActivation, positive_scale},
       .spellings = {{"leaky_relu", import_leaky_relu}},
       .spell_out = spell_leaky_relu},
      {.info = with_aten("aten::sigmoid", {Op::Sigmoid, "sigmoid", 1, NoAttrs{}, floating, kActivation})},
      {.info = with_aten("aten::tanh", {Op::Tanh, "tanh", 1, NoAttrs{}, floating, kActivation})},
      {.info = with_aten("aten::mish", {Op::Mish, "mish", 1, NoAttrs{}, floating, kActivation})},
      {.info = with_aten("aten::hardswish", {Op::Hardswish, "hardswish", 1, NoAttrs{}, floating, kActivation})},
      {.info =
           with_aten("aten::hardsigmoid", {Op::Hardsigmoid, "hardsigmoid", 1, NoAttrs{}, floating, kActivation})},
      {.info = with_aten("aten::silu", {Op::Silu, "silu", 1, NoAttrs{}, floating, kActivation})},
      {.info = {Op::Gelu, "gelu", 1, GeluAttrs{}, floating, kActivation},
       .spellings = {{"gelu", import_gelu}},
       .spell_out = spell_gelu},
      {.info = with_aten("aten::prelu", {Op::Prelu, "prelu", 2, NoAttrs{}, same, Norm, positive_scale, same_axis})},
  };
}

}  // namespace tracefold::rules
