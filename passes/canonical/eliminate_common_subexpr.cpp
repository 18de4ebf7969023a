#include <tracefold/core/analysis/aliases.h>
#include <tracefold/matcher/pattern_pass.h>

#include <c10/util/hash.h>

#include <unordered_map>

namespace tracefold {
namespace {

// The graph keeps one value for each number and tensor, but not for each list or string.
bool is_interned(const Value* value) {
  return !value->is_constant() ||
         !(value->constant().isList() || value->constant().isString() || value->constant().isDevice());
}

bool same_operand(const Value* a, const Value* b) {
  if (a == b || is_interned(a) || is_interned(b) || is_mutable(*a)) return a == b;
  return a->constant().tagKind() == b->constant().tagKind() && a->constant() == b->constant();
}

size_t hash_of(const Expr& expr) {
  size_t hash = c10::get_hash(static_cast<int>(expr.op()), expr.parent(), expr.callee());
  for (const Value* operand : expr.operands())
    hash = c10::hash_combine(hash, is_interned(operand) ? operand->id() : 0);
  const auto add = [&](std::string_view /*name*/, const auto& field) {
    hash = c10::hash_combine(hash, c10::get_hash(field));
  };
  std::visit([&](auto attrs) { attrs.fields(add); }, expr.attrs());
  return hash;
}

bool is_mergeable(const Expr& expr) {
  const auto is_written = [](const Value* value) { return value->pins().written; };
  const auto is_container = [](const Value* value) { return is_mutable(*value) && !value->facts().is_tensor(); };
  return expr.op() != Op::Own && expr.op() != Op::Attribute && expr.blocks().empty() && !expr.results().empty() &&
         !has_effect(expr) && std::ranges::none_of(expr.operands(), is_written) &&
         std::ranges::none_of(expr.results(), is_container);
}

class EliminateCommonSubexpr final : public Pass {
  Outcome visit(Expr& expr, Rewriter& rewriter) override {
    if (!is_mergeable(expr)) return Outcome::ignored();
    std::vector<const Expr*>& candidates = seen_[hash_of(expr)];
    for (const Expr* first : candidates) {
      if (first->parent() != expr.parent() || first->op() != expr.op() || first->attrs() != expr.attrs() ||
          first->results().size() != expr.results().size() ||
          !std::ranges::equal(first->operands(), expr.operands(), same_operand)) {
        continue;
      }
      for (size_t i = 0; i < expr.results().size(); ++i) rewriter.redirect(expr.results()[i], first->results()[i]);
      return rewriter.done();
    }
    candidates.push_back(&expr);
    return Outcome::ignored();
  }

  std::unordered_map<size_t, std::vector<const Expr*>> seen_;
};

TRACEFOLD_REGISTER_PASS(EliminateCommonSubexpr,
                        {.summary = "Merges equal pure expressions",
                         .example = "tanh(conv(x, w)) + conv(x, w)  =>  y = conv(x, w); tanh(y) + y",
                         .numerics = Numerics::Exact,
                         .after = {"AttrToConstant"}});

}  // namespace
}  // namespace tracefold
