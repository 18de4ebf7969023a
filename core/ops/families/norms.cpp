// Batch norm and layer norm.
#include <tracefold/core/import/common_spellings.h>
#include <tracefold/core/ops/families/families.h>
#include <tracefold/core/ops/shape_rules.h>

#include <algorithm>

namespace tracefold::rules {
namespace {

// Facts

Facts batch_norm_facts(const Expr& expr) {
  Facts facts = input(expr);
  const Dim channels = input(expr, 3).shape.at(-1);
  if (const auto index = facts.shape.index_of(1); index && is_number(channels)) facts.shape.dims[*index] = channels;
  return facts;
}

Facts layer_norm_facts(const Expr& expr) {
  const Ints& normalized = expr.attrs<LayerNormAttrs>().shape;
  Shape shape = with_min_rank(input(expr).shape, std::ssize(normalized));
  std::ranges::copy_backward(normalized, shape.dims.end());
  return {.dtype = input(expr).dtype, .shape = shape};
}

// From ATen

Value* import_batch_norm(Call& call) {
  Value* mean = call.tensor_or_none(3);
  call.require(call.flag(5) == mean->is_none());
  return call.make(Op::BatchNorm,
                   {call[0], call.tensor_or_none(1), call.tensor_or_none(2), mean, call.tensor_or_none(4)},
                   BatchNormAttrs{call.real(7)});
}

Value* import_batch_norm_for_inference(Call& call) {
  return call.make(Op::BatchNorm, {call[0], call.tensor_or_none(1), call.tensor_or_none(2), call[3], call[4]},
                   BatchNormAttrs{call.real(6)});
}

Value* import_layer_norm(Call& call) {
  return call.make(Op::LayerNorm, {call[0], call.tensor_or_none(2), call.tensor_or_none(3)},
                   LayerNormAttrs{call.integers(1), call.real(4)});
}

// To ATen

Value* spell_batch_norm(Speller& speller) {
  return speller.call("aten::batch_norm",
                      {speller[0], speller[1], speller[2], speller[3], speller[4], speller[3]->is_none(), 0.0,
                       speller.attrs<BatchNormAttrs>().epsilon, true});
}

Value* spell_layer_norm(Speller& speller) {
  return speller.call("aten::layer_norm", {speller[0], speller.attrs<LayerNormAttrs>().shape, speller[1],
                                           speller[2], speller.attrs<LayerNormAttrs>().epsilon});
}

}  // namespace

Family norm_ops() {
  return {
      {.info = {Op::BatchNorm, "batch_norm", 5, BatchNormAttrs{}, batch_norm_facts, Norm},
       .spellings = {{"batch_norm", import_batch_norm},
                     {"_native_batch_norm_legit_no_training", first_result(import_batch_norm_for_inference)}},
       .spell_out = spell_batch_norm},
      {.info = {Op::LayerNorm, "layer_norm", 3, LayerNormAttrs{}, layer_norm_facts},
       .spellings = {{"layer_norm native_layer_norm", first_result(import_layer_norm)}},
       .spell_out = spell_layer_norm},
  };
}

}  // namespace tracefold::rules
