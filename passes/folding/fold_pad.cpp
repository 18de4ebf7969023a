#include <tracefold/matcher/pattern_pass.h>

namespace tracefold {
namespace {

class FoldPad final : public ForwardPass {
  const Pattern x_ = is_any();
  const Pattern pad_ = is_op(Op::Pad, {x_});

  Pattern pattern() const override { return is_op(Op::Conv, {pad_}); }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    const Expr& conv = match.root_expr();
    const auto& [amounts, value] = match.expr(pad_).attrs<PadAttrs>();
    ConvAttrs attrs = conv.attrs<ConvAttrs>();
    if (attrs.transposed) return decline("the padding of a transposed convolution crops its output");
    if (value != 0) return decline("{} does not pad with zeros", describe(match.expr(pad_)));
    for (size_t i = 0; i < amounts.size(); ++i) {
      if (amounts[i] == 0) continue;
      if (amounts[i] < 0) return decline("{} crops", describe(match.expr(pad_)));
      if (i / 2 >= attrs.stride.size())
        return decline("{} pads an axis that is not spatial", describe(match.expr(pad_)));
      (i % 2 == 0 ? attrs.pad_begin : attrs.pad_end)[attrs.stride.size() - 1 - (i / 2)] += amounts[i];
    }
    return rewriter.replace(match.root(), rewriter.create_at(match.root_expr(), Op::Conv,
                                                             {match[x_], conv.operand(1), conv.operand(2)}, attrs));
  }
};

TRACEFOLD_REGISTER_PASS(FoldPad, {.summary = "Joins zero padding to the padding of the convolution after it",
                                  .example = "conv(pad(x, 1))  =>  conv(x, padding=1)"});

}  // namespace
}  // namespace tracefold
