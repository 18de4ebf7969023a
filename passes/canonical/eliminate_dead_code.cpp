#include <tracefold/matcher/pattern_pass.h>

namespace tracefold {
namespace {

class EliminateDeadCode final : public Pass {
  Direction direction() const override { return Direction::ConsumersFirst; }

  Outcome visit(Expr& expr, Rewriter& rewriter) override {
    const bool is_read =
        std::ranges::any_of(expr.results(), [](const Value* result) { return !result->uses().empty(); });
    return is_read || has_effect(expr) ? Outcome::ignored() : rewriter.erase();
  }
};

TRACEFOLD_REGISTER_PASS(EliminateDeadCode,
                        {.summary = "Drops expressions that nothing reads, and the constants that only they used",
                         .example = "y = conv(x, w); return x  =>  return x",
                         .numerics = Numerics::Exact,
                         .before = {"EliminateCommonSubexpr"}});

}  // namespace
}  // namespace tracefold
