#pragma once

#include <tracefold/core/pass/pass.h>
#include <tracefold/core/pass/registry.h>
#include <tracefold/core/pass/rewriter.h>
#include <tracefold/matcher/match.h>

#include <optional>

namespace tracefold {

/// A pass that rewrites each place where its pattern matches. A near miss is reported as declined.
class PatternPass : public Pass {
 public:
  Outcome visit(Expr& expr, Rewriter& rewriter) final;
  std::string why_ignored(Expr& expr) final;

 protected:
  /// Asked once for each sweep, after `prepare`.
  virtual Pattern pattern() const = 0;
  virtual Outcome rewrite(const Match& match, Rewriter& rewriter) const = 0;

 private:
  std::optional<Pattern> pattern_;
};

/// Visits producers first, so a rewrite can build on the one before it.
class ForwardPass : public PatternPass {
 public:
  Direction direction() const final { return Direction::ProducersFirst; }
};

/// Visits consumers first, so the longest match wins.
class BackwardPass : public PatternPass {
 public:
  Direction direction() const final { return Direction::ConsumersFirst; }
};

}  // namespace tracefold
