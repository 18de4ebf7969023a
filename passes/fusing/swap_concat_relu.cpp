#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/fusion.h>

namespace tracefold {
namespace {

class SwapConcatRelu final : public ForwardPass {
  const Pattern concat_ = is_op(Op::Concat);

  Pattern pattern() const override { return is_op(Trait::Activation, {concat_}); }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    const Expr& activation = match.root_expr();
    Values parts;
    for (Value* part : match.expr(concat_).operands()) {
      if (part->producer() == nullptr || !has_epilogue(*part->producer()))
        return decline("{} cannot absorb it", describe(*part));
      if (part->uses().size() > 1) return decline("{} has another reader", describe(*part));
      if (!part->facts().is_floating() || !match[concat_]->facts().dtype)
        return decline("the operands may differ in dtype");
      rewriter.touch(*part->producer());
      parts.push_back(rewriter.create_at(match.root_expr(), activation.op(), {part}, activation.attrs()));
    }
    return rewriter.replace(match.root(), rewriter.create(Op::Concat, parts, match.expr(concat_).attrs()));
  }
};

TRACEFOLD_REGISTER_PASS(
    SwapConcatRelu,
    {.summary = "Moves an activation after a concat to the producers of its operands, which absorb it",
     .example = "relu(concat(conv(x), conv(y)))  =>  concat(relu(conv(x)), relu(conv(y)))",
     .stage = Stage::Fuse,
     .numerics = Numerics::Exact,
     .before = {"FuseActivation", "FuseResidual"},
     .condition = targets_cpu});

}  // namespace
}  // namespace tracefold
