#include <tracefold/passes/common/row_readers.h>

#include <tracefold/core/ops/op_info.h>
#include <tracefold/passes/common/attention.h>

namespace tracefold {
namespace {

// Whether the op's result is true where its operand is zero. Nothing unless zero decides it, element by element.
std::optional<bool> inverts(const Expr& expr) {
  const bool tests_zero = calls_aten(expr, "eq ne") && expr.operand(1)->immediate() == 0;
  if (calls_aten(expr, "logical_not") ||
      (calls_aten(expr, "bitwise_not") && expr.operand(0)->facts().dtype == at::kBool))
    return true;
  if (tests_zero) return calls_aten(expr, "eq");
  const bool keeps = expr.op() == Op::Cast || expr.op() == Op::Contiguous ||
                     calls_aten(expr, "to _to_copy type_as expand expand_as");
  return keeps ? std::optional(false) : std::nullopt;
}

// The earliest [batch, row] value whose zeros make a whole row of `factor` zero; or true, if it `is_inverted`.
std::optional<RowNeed> where_not_zero(Value* factor, bool is_inverted) {
  Value* weights = nullptr;
  bool has_channels = true;
  for (Value* value = factor; !value->pins().any(); value = value->producer()->operand(0)) {
    if (!has_channels && !is_inverted) weights = value;
    const Expr* expr = value->producer();
    if (expr == nullptr) break;
    if (has_channels && expr->op() == Op::Unsqueeze &&
        value->shape().from_end(expr->attrs<AxisAttrs>().axis) == -1) {
      has_channels = false;
    } else if (const std::optional<bool> flips = inverts(*expr)) {
      is_inverted = is_inverted != *flips;
    } else {
      break;
    }
  }
  return weights != nullptr ? std::optional(RowNeed{.weights = {weights}}) : std::nullopt;
}

// The rows from `start` to `end`, either of which counts from the back if it is negative.
std::optional<RowNeed> at_an_end(const Value& x, int64_t axis, int64_t start, int64_t end) {
  if (x.shape().from_end(axis) != RowNeed::Axes().row || start < INT32_MIN) return std::nullopt;
  if (start < 0) return RowNeed{.last = -start};
  return end > 0 && end < INT32_MAX ? std::optional(RowNeed{.first = end}) : std::nullopt;
}

}  // namespace

std::optional<RowNeed> rows_read_by(const Expr& expr, size_t slot) {
  if (expr.op() == Op::Select) {
    const auto [axis, index] = expr.attrs<SelectAttrs>();
    return at_an_end(*expr.operand(0), axis, index, std::min<int64_t>(index, INT32_MAX) + 1);
  }
  if (expr.op() == Op::Slice) {
    const auto& attrs = expr.attrs<SliceAttrs>();
    return at_an_end(*expr.operand(0), attrs.axis, attrs.start, attrs.end);
  }
  if (expr.op() == Op::Mul) return where_not_zero(expr.operand(1 - slot), /*is_inverted=*/false);
  if (calls_aten(expr, "masked_fill") && slot == 0) return where_not_zero(expr.operand(1), /*is_inverted=*/true);
  if (calls_aten(expr, "where") && slot > 0) return where_not_zero(expr.operand(0), /*is_inverted=*/slot == 2);
  return std::nullopt;
}

AttentionParts parts_of_attention(const Expr& attention) {
  Value* mask = attention.operand(3);
  return {attention.operand(0), attention.operand(1), attention.operand(2), mask,
          !mask->is_none() && !attention.attrs<AttentionAttrs>().causal};
}

// Bools that are added to the scores are just zeros and ones.
std::optional<AttentionParts> as_spelled_attention(const Block& block) {
  static const SpelledAttention kSpelled;
  const std::optional<Match> found = match(kSpelled.whole, block.outputs().front()).match;
  if (!found || found->exprs().size() != block.exprs().size() || !kSpelled.is_over_keys(*found))
    return std::nullopt;
  const Expr& scores = found->expr(kSpelled.scores);
  Value* mask = found->has(kSpelled.mask) ? (*found)[kSpelled.mask] : nullptr;
  return AttentionParts{scores.operand(0),
                        scores.operand(1),
                        found->root_expr().operand(1),
                        mask,
                        mask != nullptr && mask->facts().is_floating(),
                        -1};
}

}  // namespace tracefold
