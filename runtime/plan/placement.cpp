#include <tracefold/runtime/plan/placement.h>

#include <tracefold/runtime/plan/grids.h>

#include <ranges>

namespace tracefold::runtime {

namespace {

// A step may write the result of a fused expression, or of the quantize that alone reads its own.
void place(const Value& value, const Placement& placement,
           std::unordered_map<const Value*, Placement>& placements) {
  if (!placements.try_emplace(&value, placement).second) return;
  if (const Expr* fused = value.produced_by(Op::Fused))
    place(*fused->blocks().front()->outputs().front(), placement, placements);
  const Expr* quantize = value.produced_by(Op::Quantize);
  if (quantize != nullptr && grid_wanted_for(*quantize->operand(0)).has_bytes() &&
      quantize->operand(0)->produced_by(Op::MaxPool) == nullptr) {
    place(*quantize->operand(0), placement, placements);
  }
}

}  // namespace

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
      place(*operand, next, placements);
      next.first_channel += operand->shape().at(1);
    }
  }
  return placements;
}

}  // namespace tracefold::runtime
