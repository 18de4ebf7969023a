#include <tracefold/core/pass/transaction.h>

#include <tracefold/core/analysis/aliases.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/support/error.h>
#include <tracefold/core/support/strings.h>
#include <tracefold/core/text/names.h>

#include <algorithm>
#include <ranges>

namespace tracefold {
namespace {

Checked<> check_unpinned(const Value& value) {
  const Pins& pins = value.pins();
  if (pins.written) return decline("{} shares memory that is written in place", describe(value));
  if (pins.aliased) return decline("{} is returned as an alias of other memory", describe(value));
  if (pins.any()) return decline("the model depends on the memory layout of {}", describe(value));
  return {};
}

bool contains(const auto& range, const auto& element) { return std::ranges::find(range, element) != range.end(); }

// Whether it is a view that may as well be taken where this reader stands, even of memory that is written.
bool can_join_reader(const Expr* view, const Expr* reader) {
  return view != nullptr && has_trait(*view, Trait::View) && is_read_at_once(*view) &&
         view->result()->uses().front().reader == reader && !view->result()->pins().layout &&
         !view->result()->pins().shapeless;
}

bool is_read_at(const Value* value, const Expr* place) {
  return std::ranges::any_of(place->operands(), [&](const Value* operand) {
    return operand == value ||
           (can_join_reader(operand->producer(), place) && operand->producer()->operand(0) == value);
  });
}

}  // namespace

Expr* Transaction::insert(Expr& place, ExprSpec spec) {
  return insertions_.emplace_back(graph().insert(&place, std::move(spec)), &place).expr;
}

void Transaction::redirect(Value* from, Value* to) {
  if (from->is_constant()) fail("a constant cannot be redirected; rebuild its reader");
  if (from->facts().contradicts(to->facts())) {
    fail("{} is {}, but its replacement is {}", describe(*from), facts_text(from->facts()),
         facts_text(to->facts()));
  }
  if (final_value(to) != from) redirects_.emplace_back(from, to);
}

bool Transaction::assume(Dim dim, int64_t size) {
  if (is_number(dim) || dim == kUnknownDim) return dim == size;
  for (Value* input : graph().inputs()) {
    const auto example = graph().example_shapes().find(input);
    if (example == graph().example_shapes().end()) continue;
    for (int64_t axis = 0; axis < input->shape().min_rank(); ++axis) {
      if (input->shape().at(axis) != dim || example->second.at(axis) != size) continue;
      assumptions_.push_back({input, axis, size});
      return true;
    }
  }
  return false;
}

Value* Transaction::final_value(Value* value) const {
  const auto further = std::ranges::find(redirects_, value, &std::pair<Value*, Value*>::first);
  return further == redirects_.end() ? value : final_value(further->second);
}

bool Transaction::is_new(const Expr* expr) const {
  return std::ranges::find(insertions_, expr, &Insertion::expr) != insertions_.end();
}

// The expressions that nothing will read once the redirects are made, each before its producers.
std::vector<Expr*> Transaction::find_dying() const {
  std::unordered_map<const Value*, int64_t> change;
  std::vector<Expr*> candidates;
  for (const Insertion& insertion : insertions_) candidates.push_back(insertion.expr);
  if (erases_root_) candidates.push_back(root_);
  for (const auto& [from, to] : redirects_) {
    const int64_t moved =
        std::ranges::count_if(from->uses(), [&](const Use& use) { return use.reader != to->producer(); });
    change[from] -= moved;
    change[final_value(to)] += moved;
    candidates.push_back(from->producer());
  }
  std::vector<Expr*> dying;
  std::unordered_set<const Expr*> seen;
  const auto is_unread = [&](const Value* value) { return std::ssize(value->uses()) + change[value] <= 0; };
  while (!candidates.empty()) {
    Expr* expr = candidates.back();
    candidates.pop_back();
    if (expr == nullptr || !std::ranges::all_of(expr->results(), is_unread) || has_effect(*expr) ||
        !seen.insert(expr).second)
      continue;
    dying.push_back(expr);
    for (Value* operand : expr->operands()) {
      Value* read = final_value(operand)->producer() == expr ? operand : final_value(operand);
      --change[read];
      candidates.push_back(read->producer());
    }
  }
  return dying;
}

Checked<> Transaction::check_redirects() const {
  for (const auto& [from, to] : redirects_) {
    if (const Checked<> unpinned = check_unpinned(*from); !unpinned) return unpinned;
    if (to->pins().written) return check_unpinned(*to);
    if (context_->sensitivity == nullptr || keeps_rounding_) continue;
    if (context_->keeps_halves_exact && c10::isReducedFloatingType(from->facts().dtype.value_or(at::kHalf)))
      return decline("in 16-bit floats, rounding differently misses the tolerance; raise it to allow this");
    if (const Expr* discontinuity = context_->sensitivity->discontinuity_after(*from)) {
      return decline("the result reaches {}, where a change in rounding could change the answer",
                     describe(*discontinuity));
    }
  }
  // A read of written memory may be made again only where it was.
  for (const auto& [expr, place] : insertions_) {
    for (Value* operand : expr->operands()) {
      if (operand->pins().written && !is_read_at(operand, place)) return check_unpinned(*operand);
    }
  }
  return {};
}

Checked<> Transaction::check_changed(const Expr& expr) const {
  if (has_effect(expr)) return decline("{} has an effect", describe(expr));
  for (const std::string& glob : context_->keep) {
    if (expr.origin().is_under(glob)) return decline("{} is kept by {}", describe(expr), quote(glob));
  }
  const auto joins = [&](const Insertion& insertion) { return can_join_reader(&expr, insertion.place); };
  if (erases_root_ || std::ranges::any_of(insertions_, joins)) return {};
  for (const Value* result : expr.results()) {
    if (const Checked<> unpinned = check_unpinned(*result); !unpinned) return unpinned;
  }
  if (std::ranges::find(insertions_, &expr, &Insertion::place) != insertions_.end()) return {};
  for (const Value* operand : expr.operands()) {
    if (operand->pins().written) return check_unpinned(*operand);
  }
  return {};
}

Checked<> Transaction::check(std::span<Expr* const> dying) const {
  if (const Checked<> safe = check_redirects(); !safe) return safe;
  std::vector<Expr*> changed = touched_;
  changed.push_back(root_);
  for (const auto& [from, to] : redirects_) {
    if (from->producer() != nullptr) changed.push_back(from->producer());
  }
  // What merely becomes unread, such as a size that is no longer needed, may always go.
  std::ranges::copy_if(dying, std::back_inserter(changed), [&](const Expr* expr) {
    return !is_new(expr) && !expr->results().empty() && expr->result()->facts().is_tensor();
  });
  for (const Expr* expr : changed) {
    if (const Checked<> safe = check_changed(*expr); !safe) return safe;
  }
  for (const Expr* expr : absorbed_) {
    for (const Use& use : expr->result()->uses()) {
      if (!contains(dying, use.reader))
        return decline("{} is also read by {}", describe(*expr->result()), describe(*use.reader));
    }
  }
  return {};
}

void Transaction::merge_origins(std::span<Expr* const> dying) const {
  Origin lost;
  for (const Expr* expr : dying | std::views::reverse) {
    const bool was_rebuilt = std::ranges::any_of(insertions_, [&](const Insertion& insertion) {
      return insertion.place == expr && !insertion.expr->origin().empty();
    });
    if (!was_rebuilt && !expr->results().empty() && expr->result()->facts().is_tensor()) lost.merge(expr->origin());
  }
  for (const auto& [expr, place] : insertions_) {
    Origin origin = expr->origin();
    if (expr->op() == Op::Fused) {
      for (const Expr* inner : expr->blocks().front()->exprs()) origin.merge(inner->origin());
    }
    origin.merge(lost);
    origin.merge(place->origin());
    Graph::set_origin(expr, std::move(origin));
  }
}

Checked<> Transaction::commit() {
  const std::vector<Expr*> dying = find_dying();
  if (const Checked<> safe = check(dying); !safe) return safe;
  merge_origins(dying);
  for (const auto& [input, axis, size] : assumptions_) {
    Facts facts = input->facts();
    facts.shape.dims[axis] = size;
    Graph::set_facts(input, std::move(facts));
  }
  for (const auto& [from, to] : redirects_) {
    if (context_->sensitivity != nullptr) context_->sensitivity->inherit(*from, *final_value(to));
    Graph::replace_uses(from, final_value(to), to->producer());
  }
  for (Expr* expr : dying) graph().erase(expr);
  return {};
}

void Transaction::roll_back() {
  for (const Insertion& insertion : insertions_ | std::views::reverse) graph().erase(insertion.expr);
}

}  // namespace tracefold
