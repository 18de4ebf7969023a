#pragma once

#include <tracefold/matcher/pattern.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace tracefold {

/// The values that the parts of a pattern stood for.
class Match {
 public:
  Value* root() const { return bindings_.front().second; }
  Expr& root_expr() const { return *root()->producer(); }

  /// False for an alternative that was not taken, or an optional op that was absent.
  bool has(const Pattern& part) const { return find(part.node()) != nullptr; }
  /// Throws an Error unless `has(part)`.
  Value* operator[](const Pattern& part) const;
  /// The producer of that value.
  Expr& expr(const Pattern& part) const;
  /// The matched expressions, each after those that it reads.
  std::vector<Expr*> exprs() const;

 private:
  friend class Matcher;

  Value* find(const PatternNode& node) const;

  std::optional<Pattern> pattern_;  // It owns the nodes, and may have been a temporary.
  std::vector<std::pair<const PatternNode*, Value*>> bindings_;
};

struct MatchResult {
  std::optional<Match> match;
  /// Set when all fitted but for a reader outside the match, or a border between blocks: a near miss.
  std::string obstacle;
};

MatchResult match(const Pattern& pattern, Value* value);

/// Where the attempt that came furthest failed, as a sentence. Empty if the pattern matches.
std::string why_no_match(const Pattern& pattern, Value* value);

}  // namespace tracefold
