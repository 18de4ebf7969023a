#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/scale_region.h>

namespace tracefold {
namespace {

// Factors nearest to the layers go first, so that one sweep clears a chain of them.
class ForwardFoldScale final : public BackwardPass {
  Pattern pattern() const override {
    return is_affine(is_var()).where(
        "floating", [](const Value& value) { return value.facts().is_floating() || !value.facts().dtype; });
  }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    return move_into_layers(match.root_expr(), Toward::Consumers, rewriter);
  }
};

TRACEFOLD_REGISTER_PASS(
    ForwardFoldScale, {.summary = "Moves a scale, a shift or a batch norm down into the layers that read the value",
                       .example = "layer(relu(x * s), w)  =>  layer(relu(x), w * s)",
                       .required = {"AttrToConstant", "NormElemWise"},
                       .after = {"BackwardFoldScale", "LiftReverseChannels"},
                       .before = {"FoldPad"}});

}  // namespace
}  // namespace tracefold
