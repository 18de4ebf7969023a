#include <tracefold/core/ops/op_info.h>
#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/attention.h>
#include <tracefold/passes/common/fusion.h>
#include <tracefold/passes/common/layer.h>

#include <ATen/ops/cat.h>

namespace tracefold {
namespace {

bool is_attention(const Expr& expr) {
  const Op first = first_part(expr).op();
  return first == Op::Attention || (expr.op() == Op::Fused && (first == Op::Matmul || first == Op::Reshape)) ||
         calls_aten(first_part(expr), "scaled_dot_product_attention");
}

// Whether the value is read, through views alone, by an attention.
bool feeds_attention(const Value& value, int depth = 0) {
  constexpr int kMostViews = 6;
  return std::ranges::any_of(value.uses(), [&](const Use& use) {
    return is_attention(*use.reader) || (depth < kMostViews && has_trait(*use.reader, Trait::View) &&
                                         feeds_attention(*use.reader->result(), depth + 1));
  });
}

// The linear layers that read the same input as `last`, and feed an attention, in program order.
std::vector<Layer> sibling_projections(Expr& last) {
  constexpr size_t kMostReaders = 16;
  const Value& x = *last.operand(0);
  std::vector<Layer> layers;
  if (x.uses().size() > kMostReaders) return layers;
  for (const Use& use : x.uses()) {
    Expr& reader = *use.reader;
    if (reader.op() != Op::Linear || use.slot != 0 || reader.parent() != last.parent() ||
        !feeds_attention(*reader.result()))
      continue;
    if (const Checked<Layer> layer = Layer::of(reader)) layers.push_back(*layer);
  }
  std::ranges::sort(layers, {}, [](const Layer& layer) { return layer.expr().result()->id(); });
  return layers;
}

// Whether every other layer comes soon after this one.
bool leads(const Expr& first, const std::vector<Layer>& layers) {
  constexpr int kMostSteps = 256;
  size_t seen = 0;
  const Expr* expr = &first;
  for (int steps = 0; steps < kMostSteps && expr != nullptr && seen < layers.size(); ++steps, expr = expr->next()) {
    seen += std::ranges::count_if(layers, [&](const Layer& layer) { return &layer.expr() == expr; });
  }
  return seen == layers.size();
}

class FuseAttention final : public BackwardPass {
  const SpelledAttention spelled_;
  const Pattern repeated_ = is_op(Op::Attention, {is_any(), is_repeated(), is_repeated()});

  // As grouped-query attention gives each head of keys to several heads of queries.
  static Pattern is_repeated() {
    return is_op(Op::Reshape, {is_any().where("an expand", [](const Value& value) {
                   return value.producer() != nullptr && calls_aten(*value.producer(), "expand");
                 })});
  }

  Pattern pattern() const override { return spelled_.whole | repeated_ | is_op(Op::Linear); }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    if (match.root_expr().op() == Op::Linear) return merge_projections(match.root_expr(), rewriter);
    if (match.has(spelled_.whole) && !spelled_.is_over_keys(match))
      return decline("the softmax is not over the keys");
    rewriter.keeps_rounding();
    return rewriter.replace(match.root(), rewriter.fuse(match.exprs(), match.root_expr()));
  }

  static Outcome merge_projections(Expr& first, Rewriter& rewriter) {
    const std::vector<Layer> layers = sibling_projections(first);
    const auto is_first = [&](const Layer& layer) { return &layer.expr() == &first; };
    if (layers.size() < 2 || std::ranges::none_of(layers, is_first) || !leads(first, layers))
      return Outcome::ignored();
    std::vector<at::Tensor> weights;
    std::vector<at::Tensor> biases;
    for (const Layer& layer : layers) {
      if (layer.expr().operand(1)->uses().size() > 1)
        return decline("the weight of {} is shared", describe(layer.expr()));
      if (layer.expr().precision() != first.precision())
        return decline("{} has another precision", describe(layer.expr()));
      weights.push_back(layer.weight());
      biases.push_back(layer.bias().vector(layer.outputs()).to(layer.weight().options()));
    }
    const Values operands{first.operand(0), rewriter.constant(at::cat(weights), first.operand(1)->name()),
                          rewriter.constant(at::cat(biases), first.operand(2)->name())};
    Value* merged = rewriter.copy(first, operands).front();
    int64_t start = 0;
    for (const Layer& layer : layers) {
      const SliceAttrs part{-1, start, start + layer.outputs()};
      rewriter.redirect(layer.expr().result(), rewriter.create_at(layer.expr(), Op::Slice, {merged}, part));
      start = part.end;
    }
    return rewriter.done();
  }
};

TRACEFOLD_REGISTER_PASS(FuseAttention, {.summary = "Joins the parts of an attention that is spelled out or repeats "
                                                   "its keys, and merges its projections of one input",
                                        .example = "softmax(q @ k * s + mask) @ v  =>  one op",
                                        .stage = Stage::Fuse,
                                        .required = {"AttrToConstant", "NormElemWise"},
                                        .condition = targets_cpu});

}  // namespace
}  // namespace tracefold
