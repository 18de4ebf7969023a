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

bool same_type(const Value* a, const Value* b) { return *a->facts().type == *b->facts().type; }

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

bool are_equal(const Expr& a, const Expr& b) {
  return a.parent() == b.parent() && a.op() == b.op() && a.attrs() == b.attrs() && a.precision() == b.precision() &&
         std::ranges::equal(a.results(), b.results(), same_type) &&
         std::ranges::equal(a.operands(), b.operands(), same_operand);
}

class EliminateCommonSubexpr final : public Pass {
  struct Slot {
    size_t hash = 0;
    const Expr* expr = nullptr;
  };

  void prepare(const PassContext& context) override { seen_.resize((2 * context.graph.value_count()) + 1); }

  Outcome visit(Expr& expr, Rewriter& rewriter) override {
    if (!is_mergeable(expr)) return Outcome::ignored();
    const size_t hash = c10::twang_mix64(hash_of(expr));
    size_t place = hash % seen_.size();
    for (; seen_[place].expr != nullptr; place = (place + 1) % seen_.size()) {
      const Expr& first = *seen_[place].expr;
      if (seen_[place].hash != hash || !are_equal(first, expr)) continue;
      for (size_t i = 0; i < expr.results().size(); ++i) rewriter.redirect(expr.results()[i], first.results()[i]);
      return rewriter.done();
    }
    seen_[place] = {hash, &expr};
    return Outcome::ignored();
  }

  std::vector<Slot> seen_;  // Open addressing: a map's nodes would miss the cache in a large graph.
};

TRACEFOLD_REGISTER_PASS(EliminateCommonSubexpr,
                        {.summary = "Merges equal pure expressions",
                         .example = "tanh(conv(x, w)) + conv(x, w)  =>  y = conv(x, w); tanh(y) + y",
                         .numerics = Numerics::Exact,
                         .after = {"AttrToConstant"}});

}  // namespace
}  // namespace tracefold
