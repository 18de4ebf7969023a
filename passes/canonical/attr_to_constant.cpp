#include <tracefold/matcher/pattern_pass.h>

namespace tracefold {
namespace {

class AttrToConstant final : public ForwardPass {
  const Pattern tensor_ = is_any().where("a tensor", &Value::is_constant_tensor);

  Pattern pattern() const override { return is_op(Op::Attribute, {tensor_}); }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    if (match.root_expr().attrs<AttributeAttrs>().is_state)
      return decline("a method writes it, or hands it to the caller");
    return rewriter.replace(match.root(), match[tensor_]);
  }
};

TRACEFOLD_REGISTER_PASS(AttrToConstant, {.summary = "Turns parameters and buffers that never change into constants",
                                         .example = "conv(x, self.weight)  =>  conv(x, w)",
                                         .stage = Stage::Prepare,
                                         .numerics = Numerics::Exact});

}  // namespace
}  // namespace tracefold
