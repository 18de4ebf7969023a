#include <tracefold/runtime/compile/nodes.h>

#include <tracefold/core/ir/copy.h>
#include <tracefold/core/ops/op_info.h>

namespace tracefold::runtime {

std::vector<Group> flatten(Graph& graph) {
  std::vector<Group> groups;
  for (Expr* expr : graph.body().exprs()) {
    const bool is_fused = expr->op() == Op::Fused;
    groups.emplace_back(std::vector<Expr*>(is_fused ? expr->blocks().front()->exprs().size() : 1), describe(*expr));
    if (is_fused) unfuse(graph, expr);
  }
  const std::vector<Expr*> exprs = graph.body().exprs();
  auto next = exprs.begin();
  for (Group& group : groups) {
    for (Expr*& part : group.parts) part = *next++;
  }
  return groups;
}

Node::Node(std::span<Expr* const> parts, std::string_view origin, bool is_sensitive, const Shared& shared)
    : parts_(parts), origin_(origin), aten_(*parts.front(), shared) {
  for (const Expr* part : parts)
    has_pinned_result_ |=
        std::ranges::any_of(part->results(), [](const Value* result) { return result->pins().any(); });
  // Only ATen knows just which strides ATen gives a result.
  if (std::ranges::any_of(parts.front()->results(), [](const Value* result) { return result->pins().layout; }))
    return;
  for (const Lowering& lowering : lowerings_for(*parts.front())) {
    if (is_sensitive && lowering.rank != Lowering::Rank::View) continue;
    for (size_t most = parts.size(); most > 0;) {
      Parts queue(parts.first(most));
      Bind made = lowering.compile(queue, shared);
      if (!made) break;
      choices_.emplace_back(lowering.rank, queue.taken(), std::move(made), lowering.keeps_holes);
      most = queue.taken() - 1;
    }
  }
  std::ranges::stable_sort(choices_, {},
                           [](const Choice& choice) { return std::pair(choice.rank, SIZE_MAX - choice.parts); });
}

void Node::fill_operands(Binder& binder, size_t parts) const {
  for (const Expr* part : parts_.first(binder.has_holes() ? parts : 0)) {
    for (const Value* input : inputs_of(*part)) {
      if (const View* view = binder.view(*input)) fill_holes(binder, *view);
    }
  }
}

size_t Node::bind(Binder& binder) const {
  binder.set_origin(origin_);
  const auto fits = [&](const Choice& choice) {
    if (!choice.keeps_holes) fill_operands(binder, choice.parts);
    return (choice.rank == Lowering::Rank::View || !aten_.is_constant(binder)) && choice.bind(binder);
  };
  const auto chosen = std::ranges::find_if(choices_, fits);
  if (chosen == choices_.end()) {
    fill_operands(binder, 1);
    aten_.bind(binder);
  }
  const size_t taken = chosen != choices_.end() ? chosen->parts : 1;

  if (!has_pinned_result_) return taken;
  // What is written in place, or is the caller's to keep, needs memory of its own.
  for (const Value* result : parts_[taken - 1]->results()) {
    const View* view = result->pins().any() ? binder.view(*result) : nullptr;
    if (view != nullptr && view->buffer.kind != Buffer::Kind::Held)
      binder.bind(*result, copy_to_tensor(binder, *view));
  }
  return taken;
}

}  // namespace tracefold::runtime
