#include <tracefold/matcher/match.h>

#include <tracefold/core/support/error.h>
#include <tracefold/matcher/pattern_node.h>

#include <c10/util/SmallVector.h>

#include <algorithm>

namespace tracefold {
namespace {

using Kind = PatternNode::Kind;
using OutsideReaders = PatternNode::OutsideReaders;

bool contains(const std::vector<Expr*>& exprs, const Expr* expr) {
  return std::ranges::find(exprs, expr) != exprs.end();
}

void append_in_order(Expr* expr, const std::vector<Expr*>& matched, std::vector<Expr*>& ordered) {
  if (!contains(matched, expr) || contains(ordered, expr)) return;
  for (const Value* operand : expr->operands()) append_in_order(operand->producer(), matched, ordered);
  ordered.push_back(expr);
}

}  // namespace

/// A depth-first search over the goals that remain, so a late failure can undo any earlier choice.
class Matcher {
 public:
  Matcher(const Pattern& pattern, Value* value) : goals_{{&pattern.node(), value}}, is_matched_(solve()) {
    if (is_matched_) match_.pattern_ = pattern;
  }

  MatchResult result() && {
    if (is_matched_) return {.match = std::move(match_)};
    return {.obstacle = std::move(obstacle_)};
  }

  std::string why_not() const {
    if (is_matched_ || !obstacle_.empty()) return is_matched_ ? "" : obstacle_;
    return fmt::format("{} is not {}", describe(*furthest_.value), furthest_.expected);
  }

 private:
  struct Goal {
    const PatternNode* node;
    Value* value;
  };
  struct Failure {
    size_t progress = 0;
    const Value* value = nullptr;
    std::string_view expected;
  };

  bool solve() {
    if (goals_.empty()) return is_isolated();
    const Goal goal = goals_.pop_back_val();
    if (attempt(*goal.node, goal.value)) return true;
    goals_.push_back(goal);
    return false;
  }

  bool solve_with(std::span<const Goal> goals) {
    goals_.append(goals.rbegin(), goals.rend());
    if (solve()) return true;
    goals_.resize(goals_.size() - goals.size());
    return false;
  }

  bool attempt(const PatternNode& node, Value* value) {
    if (const Value* bound = match_.find(node))
      return bound == value ? solve() : miss(value, "the value used elsewhere in the pattern");
    for (const PatternNode::Test& test : node.tests) {
      if (!test.passes(*value)) return miss(value, test.description);
    }
    match_.bindings_.emplace_back(&node, value);
    if (descend(node, value)) return true;
    match_.bindings_.pop_back();
    return false;
  }

  bool descend(const PatternNode& node, Value* value) {
    if (node.kind == Kind::Alternatives) {
      return std::ranges::any_of(node.children,
                                 [&](const Pattern& choice) { return attempt(choice.node(), value); });
    }
    if (node.children.empty()) return solve();
    const Expr& expr = *value->producer();
    if (expr.operands().size() < node.children.size()) return miss(value, "from an op with that many operands");
    c10::SmallVector<Goal, 4> goals;
    for (size_t slot = 0; slot < node.children.size(); ++slot)
      goals.push_back({&node.children[slot].node(), expr.operand(slot)});
    if (solve_with(goals)) return true;
    if (!has_trait(expr, Trait::Commutative)) return false;
    for (size_t slot = 0; slot < goals.size(); ++slot) goals[slot].value = expr.operand(1 - slot);
    return solve_with(goals);
  }

  bool miss(const Value* value, std::string_view expected) {
    const size_t progress = match_.bindings_.size() + 1;
    if (progress > furthest_.progress) furthest_ = {progress, value, expected};
    return false;
  }

  bool block(std::string obstacle) {
    if (obstacle_.empty()) obstacle_ = std::move(obstacle);
    return false;
  }

  bool is_isolated() {
    const Expr* root = match_.root()->producer();
    const std::vector<Expr*> matched = match_.exprs();
    for (const auto& [node, value] : match_.bindings_) {
      const Expr* expr = value->producer();
      if (node->kind != Kind::Expression || expr == root) continue;
      if (expr->parent() != root->parent())
        return block(fmt::format("{} is outside this branch or loop", describe(*expr)));
      if (node->outside_readers == OutsideReaders::Any) continue;
      for (const Value* result : expr->results()) {
        for (const Use& use : result->uses()) {
          if (contains(matched, use.reader) ||
              (use.reader->op() == Op::Size && node->outside_readers == OutsideReaders::OfSize))
            continue;
          return block(fmt::format("{} is also read by {}", describe(*result), describe(*use.reader)));
        }
      }
    }
    return true;
  }

  c10::SmallVector<Goal, 8> goals_;
  Match match_;
  Failure furthest_;
  std::string obstacle_;
  bool is_matched_;  // Last, since the search uses all the others.
};

Value* Match::find(const PatternNode& node) const {
  const auto found = std::ranges::find(bindings_, &node, &std::pair<const PatternNode*, Value*>::first);
  return found != bindings_.end() ? found->second : nullptr;
}

Value* Match::operator[](const Pattern& part) const {
  Value* value = find(part.node());
  if (value == nullptr) fail("a pattern that took no part in the match was asked for; test it with has() first");
  return value;
}

Expr& Match::expr(const Pattern& part) const {
  const Value* value = (*this)[part];
  if (value->producer() == nullptr) fail("{} has no producer", describe(*value));
  return *value->producer();
}

std::vector<Expr*> Match::exprs() const {
  std::vector<Expr*> matched;
  for (const auto& [node, value] : bindings_) {
    if (node->kind == Kind::Expression) matched.push_back(value->producer());
  }
  std::vector<Expr*> ordered;
  append_in_order(root()->producer(), matched, ordered);
  return ordered;
}

MatchResult match(const Pattern& pattern, Value* value) { return Matcher(pattern, value).result(); }

std::string why_no_match(const Pattern& pattern, Value* value) { return Matcher(pattern, value).why_not(); }

}  // namespace tracefold
