#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/fake_quantize.h>

namespace tracefold {
namespace {

class FuseClampFakeQuantize final : public ForwardPass {
  const Pattern x_ = is_var();

  Pattern pattern() const override {
    return is_op(Op::Clamp, {x_}).with<ClampAttrs>("more than a relu", [](const ClampAttrs& bounds) {
      return bounds != ClampAttrs{};
    });
  }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    const Checked<std::vector<Expr*>> readers = fake_quantizes_of(*match.root());
    if (!readers) return readers.why();
    if (readers->empty()) return Outcome::ignored();
    for (Expr* reader : *readers) {
      if (reader->op() == Op::Threshold) return decline("{} has only two levels", describe(*reader));
      if (const Checked<> within = check_clamps_anyway(*reader, match.root_expr().attrs<ClampAttrs>()); !within)
        return within.why();
      rewriter.touch(*reader);
    }
    return rewriter.replace(match.root(), match[x_]);
  }
};

TRACEFOLD_REGISTER_PASS(FuseClampFakeQuantize,
                        {.summary = "Drops a clamp whose readers are fake quantizes with ranges inside its bounds",
                         .example = "fake_quantize(clamp(x, 0, 6), 0 to 5)  =>  fake_quantize(x, 0 to 5)",
                         .numerics = Numerics::Exact,
                         .required = {"AttrToConstant"},
                         .after = {"ConstantFold", "RecognizeActivations"}});

}  // namespace
}  // namespace tracefold
