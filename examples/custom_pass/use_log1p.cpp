#include <tracefold/plugin.h>

namespace tracefold {
namespace {

class UseLog1p final : public ForwardPass {
  const Pattern x_ = is_var();
  const Pattern one_ = is_immediate().where("1", [](const Value& value) { return value.immediate() == 1; });

  Pattern pattern() const override { return is_op("aten::log", {x_ + one_}); }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    if (!match[x_]->facts().is_floating()) return decline("{} may hold integers", describe(*match[x_]));
    return rewriter.replace(match.root(), rewriter.call("aten::log1p", {match[x_]}));
  }
};

TRACEFOLD_REGISTER_PASS(UseLog1p, {.summary = "Turns the logarithm of one plus a value into one op",
                                   .example = "log(x + 1)  =>  log1p(x)",
                                   .required = {"NormElemWise"},
                                   .before = {"FoldBias"}});

}  // namespace
}  // namespace tracefold
