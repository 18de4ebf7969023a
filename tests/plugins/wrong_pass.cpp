// A pass that changes answers, for the tests of blame.

#include <tracefold/plugin.h>

namespace tracefold {
namespace {

// Right for a slope of zero, and wrong for any other.
class DropLeak final : public ForwardPass {
  const Pattern x_ = is_any();

  Pattern pattern() const override { return is_op(Op::LeakyRelu, {x_}); }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    return rewriter.replace(match.root(), rewriter.create(Op::Clamp, {match[x_]}));
  }
};

TRACEFOLD_REGISTER_PASS(DropLeak, {.summary = "Takes every leaky relu for a relu", .enabled = false});

}  // namespace
}  // namespace tracefold
