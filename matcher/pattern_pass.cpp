#include <tracefold/matcher/pattern_pass.h>

namespace tracefold {

Outcome PatternPass::visit(Expr& expr, Rewriter& rewriter) {
  if (expr.results().empty()) return Outcome::ignored();
  if (!pattern_) pattern_ = pattern();
  MatchResult result = match(*pattern_, expr.result());
  if (!result.match) return result.obstacle.empty() ? Outcome::ignored() : Decline{std::move(result.obstacle)};
  for (Expr* matched : result.match->exprs()) rewriter.touch(*matched);
  return rewrite(*result.match, rewriter);
}

std::string PatternPass::why_ignored(Expr& expr) {
  std::string why = pattern_ && !expr.results().empty() ? why_no_match(*pattern_, expr.result()) : "";
  return why.empty() ? Pass::why_ignored(expr) : why;
}

}  // namespace tracefold
