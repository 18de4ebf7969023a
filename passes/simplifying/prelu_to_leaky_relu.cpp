#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/constants.h>
#include <tracefold/passes/common/per_axis.h>

namespace tracefold {
namespace {

class PreluToLeakyRelu final : public ForwardPass {
  const Pattern x_ = is_any();
  const Pattern slopes_ = is_any();

  Pattern pattern() const override { return is_op(Op::Prelu, {x_, slopes_}); }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    const Checked<at::Tensor> doubles = read_doubles(*match[slopes_]);
    if (!doubles) return doubles.why();
    const PerAxis slopes = PerAxis::of(*doubles, -1);
    if (!slopes.is(slopes[0])) return decline("its slopes differ");
    return rewriter.replace(match.root(), rewriter.create(Op::LeakyRelu, {match[x_]}, LeakyReluAttrs{slopes[0]}));
  }
};

TRACEFOLD_REGISTER_PASS(PreluToLeakyRelu, {.summary = "Turns a PReLU with one slope into a leaky relu",
                                           .example = "prelu(x, [0.2])  =>  leaky_relu(x, 0.2)",
                                           .numerics = Numerics::Exact,
                                           .required = {"AttrToConstant"}});

}  // namespace
}  // namespace tracefold
