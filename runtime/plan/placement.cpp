#include <tracefold/runtime/plan/placement.h>

#include <ranges>

namespace tracefold::runtime {

// The last concat chooses first. In a dense block it holds the operands of all earlier ones, which become views of
// it.
std::unordered_map<const Value*, Placement> find_placements(const Graph& graph) {
  std::unordered_map<const Value*, Placement> placements;
  const std::vector<Expr*> exprs = graph.body().exprs();
  for (const Expr* concat : exprs | std::views::reverse) {
    if (concat->op() != Op::Concat) continue;
    const Shape& shape = concat->result()->shape();
    if (shape.min_rank() < 3 || shape.index_of(concat->attrs<AxisAttrs>().axis) != 1 || shape.open ||
        !is_number(shape.at(1)))
      continue;
    Placement next = placements.try_emplace(concat->result(), concat->result(), 0).first->second;
    for (const Value* operand : concat->operands()) {
      placements.try_emplace(operand, next);
      if (const Expr* fused = operand->produced_by(Op::Fused))
        placements.try_emplace(fused->blocks().front()->outputs().front(), next);
      next.first_channel += operand->shape().at(1);
    }
  }
  return placements;
}

}  // namespace tracefold::runtime
