// The ops that compute on tensors, and keep rows apart.
#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ops/calls.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/serving/batching/rows.h>

namespace tracefold::serving {
namespace {

using enum RowUse::Kind;

constexpr std::string_view kAlongAxes =
    "softmax log_softmax _softmax _log_softmax cumsum cumprod logcumsumexp topk sort argsort glu slice narrow";
constexpr std::string_view kReducingAxes =
    "sum mean prod amax amin max min argmax argmin any all var std var_mean std_mean logsumexp linalg_vector_norm "
    "norm select";
constexpr std::string_view kTakingOnlyOptions = "to _to_copy type_as detach alias zeros_like ones_like full_like";

// These mix only the axes that their argument `dim` names.
RowProof along_named_axes(const Expr& expr, RowUse x, int64_t rank) {
  const Value* named = argument_named(expr, "dim");
  if (named == nullptr || !named->is_constant() || named->is_none()) return std::nullopt;
  const c10::IValue& given = named->constant();
  if (!given.isInt() && !given.isIntList()) return std::nullopt;
  Ints axes = given.isInt() ? Ints{given.toInt()} : given.toIntVector();
  for (int64_t& axis : axes) axis += axis < 0 ? rank : 0;
  if (axes.empty() || std::ranges::count(axes, x.axis) > 0) return std::nullopt;
  const std::optional<bool> keeps =
      argument_named(expr, "keepdim") != nullptr ? flag_named(expr, "keepdim") : calls_aten(expr, kAlongAxes);
  if (!keeps) return std::nullopt;
  if (*keeps) return RowResult{x, rank};
  return RowResult{x.along(x.axis - std::ranges::count_if(axes, [&](int64_t axis) { return axis < x.axis; })),
                   rank - std::ssize(axes)};
}

// How many of its last axes a layer or a norm mixes. Nothing for other ops.
std::optional<int64_t> mixed_axes(const Expr& expr, int64_t rank) {
  switch (expr.op()) {
    case Op::Linear:
      return expr.operand(1)->shape().rank() == 2 ? std::optional<int64_t>(1) : std::nullopt;
    case Op::Quantize:
      return 1;
    case Op::Conv:
      return std::ssize(expr.attrs<ConvAttrs>().stride) + 1;
    case Op::LayerNorm:
      return std::ssize(expr.attrs<LayerNormAttrs>().shape);
    case Op::RmsNorm:
      if (const auto call = RmsNormCall::of(expr)) return length_of(*call->shape);
      return std::nullopt;
    case Op::FakeQuantize:
      return expr.attrs<FakeQuantizeAttrs>().per_channel ? std::nullopt : std::optional<int64_t>(0);
    case Op::BatchNorm:
    case Op::Prelu:
    case Op::GroupNorm:
    case Op::Resize:
      return std::max<int64_t>(rank - 1, 1);
    case Op::PadWithMode:
      if (const auto call = PadCall::of(expr)) return length_of(*call->amounts).value_or(2 * rank) / 2;
      return std::nullopt;
    default:
      if (calls_aten(expr, "channel_shuffle")) return rank - 1;
      return calls_aten(expr, "pixel_shuffle pixel_unshuffle") ? std::optional<int64_t>(3) : std::nullopt;
  }
}

// Only the first operand has rows.
RowProof on_one_operand(const Expr& expr, RowUse x, int64_t rank) {
  if (const auto mixed = mixed_axes(expr, rank)) return x.axis < rank - *mixed ? RowProof({x, rank}) : std::nullopt;
  if (expr.op() == Op::Softmax)
    return (expr.attrs<AxisAttrs>().axis + rank) % rank != x.axis ? RowProof({x, rank}) : std::nullopt;
  if (calls_aten(expr, kAlongAxes) || calls_aten(expr, kReducingAxes)) return along_named_axes(expr, x, rank);
  const std::optional<int64_t> new_rank = expr.result()->shape().rank();
  const std::optional<int64_t> axis = result_axis(expr, x.axis - rank);
  return new_rank && axis ? RowProof({x.along(*axis + *new_rank), new_rank}) : std::nullopt;
}

// All have their rows along one axis, and as many axes.
RowProof side_by_side(std::span<Value* const> tensors, const RowUses& uses) {
  if (tensors.empty()) return std::nullopt;
  RowResult result{uses[tensors.front()], tensors.front()->shape().rank()};
  const auto is_alike = [&](const Value* tensor) {
    return uses[tensor].is(Rows) && uses[tensor].axis == result.use.axis && uses[tensor].is_whole &&
           tensor->shape().rank() == result.rank;
  };
  return result.rank && std::ranges::all_of(tensors, is_alike) ? RowProof(result) : std::nullopt;
}

RowProof joined(std::span<Value* const> tensors, const RowUses& uses, std::optional<double> given, bool adds_axis) {
  const RowProof parts = side_by_side(tensors, uses);
  if (!parts || !parts->rank || !given) return std::nullopt;
  const int64_t rank = *parts->rank + (adds_axis ? 1 : 0);
  const int64_t axis = (static_cast<int64_t>(*given) + rank) % rank;
  if (adds_axis) return RowResult{parts->use.along(parts->use.axis + (axis <= parts->use.axis ? 1 : 0)), rank};
  return axis != parts->use.axis ? parts : std::nullopt;
}

// An index may be smaller than its source along the rows too, which only single slices rule out.
RowProof gathered(const Expr& expr, const RowUses& uses) {
  const std::array operands{expr.operand(0), expr.operand(2)};
  const bool are_single = uses[operands[0]].is_single && uses[operands[1]].is_single;
  return are_single ? joined(operands, uses, expr.operand(1)->immediate(), false) : std::nullopt;
}

// The states of a whole layer are [layers, rows, channels], and those of a cell [rows, channels].
RowProof recurred(const Expr& expr, const RowUses& uses) {
  const std::optional<RecurrentCall> call = RecurrentCall::of(expr);
  if (!call) return std::nullopt;
  const bool is_cell = call->parameters == nullptr;
  const RowUse x = uses[expr.operand(0)];
  const RowProof states = side_by_side(elements_of(*expr.operand(1)).value_or(Values{expr.operand(1)}), uses);
  const int64_t rank = is_cell ? 2 : 3;
  const bool fits = x.is(Rows) && x.is_whole && x.axis == (is_cell || call->is_batch_first ? 0 : 1) &&
                    expr.operand(0)->shape().rank() == rank && states && states->use.axis == rank - 2;
  return fits && uses.are_shared(std::span(expr.operands()).subspan(2)) ? RowProof({x, rank, rank - 2})
                                                                        : std::nullopt;
}

// A shared matrix on the right is a linear layer.
RowProof multiplied(const Expr& expr, const RowUses& uses) {
  const auto rank_of = [&](size_t slot) { return expr.operand(slot)->shape().rank().value_or(0); };
  if (rank_of(0) < 2 || rank_of(1) < 2) return std::nullopt;
  const RowUse left = uses[expr.operand(0)];
  if (left.is(Rows) && left.axis < rank_of(0) - 1 && rank_of(1) == 2 && uses[expr.operand(1)].is(Shared))
    return RowResult{left, rank_of(0)};
  return prove_broadcast(expr.operands(), uses, 2);
}

}  // namespace

RowProof prove_broadcast(std::span<Value* const> operands, const RowUses& uses, int64_t mixed) {
  const auto* const first =
      std::to_address(std::ranges::find_if(operands, [&](const Value* x) { return !uses[x].is(Shared); }));
  if (first == std::to_address(operands.end())) return RowResult{};
  const RowUse use = uses[*first];
  const int64_t from_end = use.axis - (*first)->shape().min_rank();
  int64_t rank = 0;
  for (const Value* operand : operands) {
    const RowUse other = uses[operand];
    if (other.is(Shared) && !operand->facts().type->isSubtypeOf(*c10::OptionalType::ofTensor())) continue;
    if (operand->is_none()) continue;
    const Shape& shape = operand->shape();
    const bool repeats = other.is(Shared) && (shape.min_rank() < -from_end || shape.at(from_end) == 1);
    // One slice that holds parts of several rows could be broadcast to them all.
    const bool is_in_step =
        (use.is_whole && other.is_whole) || proven_equal(shape.at(from_end), (*first)->shape().at(from_end));
    const bool is_aligned = other.is(Rows) && other.axis - shape.min_rank() == from_end && is_in_step;
    if (shape.open || (!repeats && !is_aligned)) return std::nullopt;
    rank = std::max(rank, shape.min_rank());
  }
  return from_end < -mixed ? RowProof({use.along(rank + from_end), rank}) : std::nullopt;
}

RowProof prove_on_tensors(const Expr& expr, const RowUses& uses) {
  const std::span<Value* const> operands(expr.operands());
  const RowUse x = uses[operands.front()];
  const std::optional<int64_t> rank = operands.front()->shape().rank();
  const auto is_tensor_or_shared = [&](const Value* value) {
    return uses[value].is(Rows) || uses[value].is(Shared);
  };
  if (expr.op() == Op::Own || expr.op() == Op::Needed ||
      (calls_aten(expr, kTakingOnlyOptions) && std::ranges::all_of(operands, is_tensor_or_shared)))
    return RowResult{x, rank};
  if (has_trait(expr, Trait::Elementwise) || expr.op() == Op::Where || calls_aten(expr, "__and__ __or__ expand_as"))
    return prove_broadcast(operands, uses);
  if (expr.op() == Op::Recurrent) return recurred(expr, uses);
  if (expr.op() == Op::Matmul) return multiplied(expr, uses);
  if (expr.op() == Op::Attention) return prove_broadcast(operands, uses, 2);
  if (calls_aten(expr, "scaled_dot_product_attention")) return prove_broadcast(operands, uses, 3);
  if (expr.op() == Op::Concat) return joined(operands, uses, expr.attrs<AxisAttrs>().axis, false);
  if (calls_aten(expr, "stack"))
    return joined(elements_of(*operands[0]).value_or(Values()), uses, operands[1]->immediate(), true);
  if (calls_aten(expr, "gather")) return gathered(expr, uses);
  if (expr.op() == Op::Embedding && x.is(Shared) && uses[operands[1]].is(Rows) &&
      uses.are_shared(operands.subspan(2)))
    return RowResult{uses[operands[1]]};
  const bool may_pass = x.is(Rows) || (x.is(Numbers) && has_trait(expr, Trait::View));
  return may_pass && rank && uses.are_shared(operands.subspan(1)) ? on_one_operand(expr, x, *rank) : std::nullopt;
}

}  // namespace tracefold::serving
