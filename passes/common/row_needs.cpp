#include <tracefold/passes/common/row_needs.h>

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ops/op_info.h>

#include <ranges>

namespace tracefold {
namespace {

bool is_row_norm(const Expr& expr, int64_t axis) {
  if (expr.op() == Op::LayerNorm)
    return expr.attrs<LayerNormAttrs>().epsilon > 0 && axis < -std::ssize(expr.attrs<LayerNormAttrs>().shape);
  if (expr.op() != Op::RmsNorm) return false;
  const Value& shape = *argument_named(expr, "normalized_shape");
  const Value& epsilon = *argument_named(expr, "eps");
  return (epsilon.is_none() || epsilon.immediate() > 0) && shape.is_constant() &&
         axis < -std::ssize(shape.constant().toIntVector());
}

// A division, a root or a logarithm could make a row of zeros into NaN, which a weight of zero would not remove.
bool is_finite_arithmetic(const Expr& expr) {
  constexpr std::array kOps{Op::Mul, Op::Min, Op::Max, Op::Neg, Op::Erf, Op::Softplus, Op::Clone, Op::Quantize};
  return has_trait(expr, Trait::Activation | Trait::Sums) || std::ranges::count(kOps, expr.op()) > 0;
}

// The axis of the operand from which each slice of the result along `axis` is computed, and from no other slice.
std::optional<int64_t> axis_in(const Expr& expr, size_t slot, int64_t axis) {
  if (expr.op() == Op::Quantize && axis == -1) return std::nullopt;  // A row may have a scale of its own.
  if (is_finite_arithmetic(expr)) return axis;
  if (expr.op() == Op::Concat) return source_axis(expr, axis);
  if (slot > 0 || (expr.op() == Op::Cast && expr.attrs<CastAttrs>().dtype != at::kFloat)) return std::nullopt;
  const bool is_kept = is_row_norm(expr, axis) || calls_aten(expr, "expand") ||
                       (expr.op() == Op::Linear && axis < -1 && expr.operand(1)->shape().rank() == 2);
  if (is_kept) return axis;
  return has_trait(expr, Trait::View) ? source_axis(expr, axis) : std::nullopt;
}

std::optional<RowNeed> passed_on(const Expr& expr, size_t slot, std::optional<RowNeed> need) {
  const auto batch = need ? axis_in(expr, slot, need->axes.batch) : std::nullopt;
  const auto row = need ? axis_in(expr, slot, need->axes.row) : std::nullopt;
  if (!need || !batch || !row) return std::nullopt;
  need->axes = {*batch, *row};
  return need;
}

// Outside a fused expression, a mask is one of its operands. One that is computed inside cannot be had there.
std::optional<RowNeed> as_seen_from_outside(std::optional<RowNeed> need, const Expr& fused) {
  if (!need) return need;
  const Block& block = *fused.blocks().front();
  for (Values* flags : {&need->masks, &need->weights}) {
    for (Value*& flag : *flags) {
      if (flag->block() != &block) continue;
      if (flag->producer() != nullptr) return std::nullopt;
      flag = fused.operand(std::ranges::find(block.inputs(), flag) - block.inputs().begin());
    }
  }
  return need;
}

void join(Values& flags, const Values& more) {
  for (Value* flag : more) {
    if (std::ranges::count(flags, flag) == 0) flags.push_back(flag);
  }
}

}  // namespace

RowNeeds::RowNeeds(const Graph& graph) { visit(graph.body(), std::nullopt); }

std::optional<RowNeed> RowNeeds::of(const Value& value) const {
  const auto found = needs_.find(&value);
  return found != needs_.end() ? found->second : std::nullopt;
}

void RowNeeds::visit(const Block& block, const std::optional<RowNeed>& of_outputs) {
  for (const Value* output : block.outputs()) add(*output, of_outputs);
  const std::vector<Expr*> exprs = block.exprs();
  for (const Expr* expr : exprs | std::views::reverse) {
    if (expr->op() == Op::Fused) {
      visit_fused(*expr);
    } else if (expr->op() != Op::Size) {
      for (const Block* nested : expr->blocks()) visit(*nested, std::nullopt);
      for (const Value* result : expr->results()) visit_operands(*expr, of(*result));
      if (expr->results().empty()) visit_operands(*expr, std::nullopt);
    }
  }
}

void RowNeeds::visit_fused(const Expr& fused) {
  const Block& block = *fused.blocks().front();
  if (const std::optional<AttentionParts> attention = as_spelled_attention(block)) {
    visit_attention(*attention, of(*fused.result()));
  } else {
    visit(block, of(*fused.result()));
  }
  for (size_t i = 0; i < block.inputs().size(); ++i)
    add(*fused.operand(i), as_seen_from_outside(of(*block.inputs()[i]), fused));
}

void RowNeeds::visit_attention(const AttentionParts& attention, std::optional<RowNeed> need) {
  const auto of_keys = [&](int64_t axis) {
    return attention.mask_removes_keys ? std::optional(RowNeed{.axes = {-4, axis}, .masks = {attention.mask}})
                                       : std::nullopt;
  };
  if (need && (need->axes.row != -2 || need->axes.batch == -1)) need.reset();
  add(*attention.queries, need);
  add(*attention.keys, of_keys(attention.key_axis));
  add(*attention.values, of_keys(-2));
  if (attention.mask != nullptr) add(*attention.mask, std::nullopt);
}

void RowNeeds::visit_operands(const Expr& expr, const std::optional<RowNeed>& need) {
  if (expr.op() == Op::Attention) return visit_attention(parts_of_attention(expr), need);
  for (size_t slot = 0; slot < expr.operands().size(); ++slot) {
    const std::optional<RowNeed> inherited = passed_on(expr, slot, need);
    add(*expr.operand(slot), inherited ? inherited : rows_read_by(expr, slot));
  }
}

void RowNeeds::add(const Value& value, const std::optional<RowNeed>& need) {
  constexpr size_t kMostFlags = 4;
  if (value.is_constant()) return;
  std::optional<RowNeed>& known = needs_.try_emplace(&value, need).first->second;
  if (!known || !need || known->axes != need->axes || value.pins().any()) return known.reset();
  known->first = std::max(known->first, need->first);
  known->last = std::max(known->last, need->last);
  join(known->masks, need->masks);
  join(known->weights, need->weights);
  if (known->masks.size() + known->weights.size() > kMostFlags) known.reset();
}

}  // namespace tracefold
