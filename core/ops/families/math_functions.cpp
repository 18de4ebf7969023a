// Powers, roots and the other functions of one element that cannot run in their producer's epilogue.
#include <tracefold/core/import/common_spellings.h>
#include <tracefold/core/ops/axis_rules.h>
#include <tracefold/core/ops/families/families.h>
#include <tracefold/core/ops/shape_rules.h>

namespace tracefold::rules {
namespace {

// From ATen

Value* import_pow(Call& call) {
  return call[0]->facts().is_floating() ? call.make(Op::Pow, {call[0]}, PowAttrs{call.real(1)}) : nullptr;
}

bool has_floating_input(Call& call) { return call[0]->facts().is_floating(); }

bool has_default_beta_and_threshold(Call& call) { return call.real(1) == 1 && call.real(2) == 20; }

// To ATen

Value* spell_pow(Speller& speller) {
  return speller.call("aten::pow.Tensor_Scalar", {speller[0], speller.attrs<PowAttrs>().exponent});
}

Value* spell_softplus(Speller& speller) { return speller.call("aten::softplus", {speller[0]}); }

}  // namespace

Family math_function_ops() {
  return {
      {.info = with_aten("aten::neg", {Op::Neg, "neg", 1, NoAttrs{}, same, Elementwise, any_scale})},
      {.info = {Op::Pow, "pow", 1, PowAttrs{}, floating, Elementwise},
       .spellings = {{"pow.Tensor_Scalar", import_pow}, {"square", unary_if(Op::Pow, has_floating_input)}},
       .spell_out = spell_pow},
      {.info = with_aten("aten::sqrt", {Op::Sqrt, "sqrt", 1, NoAttrs{}, floating, Elementwise})},
      {.info = with_aten("aten::rsqrt", {Op::Rsqrt, "rsqrt", 1, NoAttrs{}, floating, Elementwise})},
      {.info = with_aten("aten::erf", {Op::Erf, "erf", 1, NoAttrs{}, floating, Elementwise})},
      {.info = {Op::Softplus, "softplus", 1, NoAttrs{}, floating, Elementwise},
       .spellings = {{"softplus", unary_if(Op::Softplus, has_default_beta_and_threshold)}},
       .spell_out = spell_softplus},
  };
}

}  // namespace tracefold::rules
