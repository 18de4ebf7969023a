#include <tracefold/matcher/pattern_pass.h>

namespace tracefold {
namespace {

// An integer bias has the scale of its layer's input times that of the weight, so layers cannot share one.
class VersionConvBias final : public Pass {
  Outcome visit(Expr& expr, Rewriter& rewriter) override {
    if (!has_trait(expr, Trait::Layer) || !expr.operand(2)->is_constant_tensor()) return Outcome::ignored();
    const Value& bias = *expr.operand(2);
    const auto is_bias = [](const Use& use) { return use.slot == 2 && has_trait(*use.reader, Trait::Layer); };
    if (!versions_.contains(&bias) && std::ranges::count_if(bias.uses(), is_bias) < 2) return Outcome::ignored();
    const std::string name = fmt::format("{}_v{}", bias.name().empty() ? "bias" : bias.name(), ++versions_[&bias]);
    rewriter.rebuild(expr, {expr.operand(0), expr.operand(1), rewriter.constant(bias.tensor().clone(), name)});
    return rewriter.done();
  }

  std::map<const Value*, int> versions_;
};

TRACEFOLD_REGISTER_PASS(VersionConvBias,
                        {.summary = "Gives each layer its own copy of a shared bias; the weights stay shared",
                         .example = "conv(x, w, b), conv(y, w, b)  =>  conv(x, w, b_v1), conv(y, w, b_v2)",
                         .stage = Stage::Quantize,
                         .numerics = Numerics::Exact,
                         .required = {"AttrToConstant"}});

}  // namespace
}  // namespace tracefold
