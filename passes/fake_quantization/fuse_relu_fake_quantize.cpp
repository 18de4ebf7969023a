#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/constants.h>
#include <tracefold/passes/common/fake_quantize.h>

namespace tracefold {
namespace {

class FuseReluFakeQuantize final : public ForwardPass {
  const Pattern x_ = is_var();

  Pattern pattern() const override {
    return is_op(Op::Clamp, {x_}).with<ClampAttrs>("a relu", [](const ClampAttrs& bounds) {
      return bounds == ClampAttrs{};
    });
  }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    const Checked<std::vector<Expr*>> readers = fake_quantizes_of(*match.root());
    if (!readers) return readers.why();
    if (readers->empty()) return Outcome::ignored();
    for (Expr* reader : *readers) {
      rewriter.touch(*reader);
      const Checked<> taken =
          reader->op() == Op::Threshold ? lower_threshold(*reader, rewriter) : check_clamps_anyway(*reader, {});
      if (!taken) return taken.why();
    }
    return rewriter.replace(match.root(), match[x_]);
  }

  // Whatever a relu gives is above a negative threshold.
  static Checked<> lower_threshold(Expr& threshold, Rewriter& rewriter) {
    if (const Checked<> floating = check_floating(*threshold.operand(0)); !floating) return floating;
    const Value& old = *threshold.operand(1);
    const Checked<at::Tensor> doubles = read_doubles(old);
    if (!doubles) return doubles.why();
    const at::Tensor is_negative = doubles->lt(0);
    if (!is_negative.any().item<bool>()) return {};
    if (!old.is_immediate() && !old.facts().is_floating()) return decline("{} holds integers", describe(old));
    if (!doubles->to(threshold.operand(0)->facts().dtype.value_or(at::kFloat)).lt(0).equal(is_negative)) {
      return decline("{} rounds to zero", describe(old));
    }
    Values operands = threshold.operands();
    operands[1] = old.is_immediate()
                      ? rewriter.constant(-kInfinity)
                      : rewriter.constant(old.tensor().masked_fill(old.tensor().lt(0), -kInfinity), old.name());
    rewriter.rebuild(threshold, operands);
    return {};
  }
};

TRACEFOLD_REGISTER_PASS(FuseReluFakeQuantize,
                        {.summary = "Drops a relu whose readers are fake quantizes that start at zero or above",
                         .example = "fake_quantize(relu(x), 0 to 6)  =>  fake_quantize(x, 0 to 6)",
                         .numerics = Numerics::Exact,
                         .required = {"AttrToConstant"},
                         .after = {"ConstantFold"}});

}  // namespace
}  // namespace tracefold
