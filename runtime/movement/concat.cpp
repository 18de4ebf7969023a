// Concat and stack. Operands that their steps wrote in place are not copied, nor is one that joins only empty ones.
#include <tracefold/runtime/compile/lowering.h>

namespace tracefold::runtime {
namespace {

using Pieces = c10::SmallVector<View, 4>;

bool is_in_place(const View& piece, const View& place) { return piece.is_in_arena() && piece.lies_at(place); }

bool join(Binder& binder, const Pieces& pieces, int64_t axis, const Value& result) {
  View whole = pieces.front().with_layout(pieces.front().sizes, pieces.front().strides);
  whole.sizes[axis] = 0;
  bool are_in_place = true;
  for (const View& piece : pieces) {
    const View place = whole.narrowed(axis, whole.sizes[axis], piece.sizes[axis]);
    if (place.sizes != piece.sizes) return false;
    are_in_place = are_in_place && is_in_place(piece, place);
    whole.sizes[axis] += piece.sizes[axis];
  }
  if (are_in_place) {
    binder.bind(result, whole);
    return true;
  }

  const Dims order =
      std::ranges::any_of(pieces, &View::has_channels_last) ? channels_last(whole.rank()) : row_major(whole.rank());
  whole = binder.allocate_result(result, whole.sizes, order, binder.encoding_for(result));
  int64_t start = 0;
  for (const View& piece : pieces) {
    const View place = whole.narrowed(axis, std::exchange(start, start + piece.sizes[axis]), piece.sizes[axis]);
    if (!is_in_place(piece, place)) add_copy(binder, piece, place);
  }
  return true;
}

// None unless all have floats or bytes, and one rank. An empty vector, as a cache starts with, joins anything.
Pieces pieces_of(const Binder& binder, const Values& operands, bool skips_empty) {
  Pieces pieces;
  for (const Value* operand : operands) {
    const View* piece = binder.view(*operand);
    if (skips_empty && piece != nullptr && piece->dtype == at::kFloat && piece->sizes == Dims{0}) continue;
    if (piece == nullptr || !piece->has_floats() || pieces.emplace_back(*piece).rank() != pieces.front().rank())
      return {};
  }
  return pieces;
}

Bind concat(Parts& parts, const Shared& /*shared*/) {
  return [&expr = parts.advance()](Binder& binder) {
    const Pieces pieces = pieces_of(binder, expr.operands(), /*skips_empty=*/true);
    const auto axis =
        pieces.empty() ? std::nullopt : wrap_axis(expr.attrs<AxisAttrs>().axis, pieces.front().rank());
    if (!axis) return false;
    const auto may_stand_in = [&](const Value* operand) { return may_share(expr, *operand); };
    if (pieces.size() > 1 || !std::ranges::all_of(expr.operands(), may_stand_in))
      return join(binder, pieces, *axis, *expr.result());
    binder.bind(*expr.result(), pieces.front().with_layout(pieces.front().sizes, pieces.front().strides));
    return true;
  };
}

Bind stack(Parts& parts, const Shared& /*shared*/) {
  const Expr& expr = parts.advance();
  const Expr* list = expr.operand(0)->producer();
  if (list == nullptr || !is_operand_list(*list) || !expr.operand(1)->is_immediate()) return {};
  return [&expr, list](Binder& binder) {
    Pieces pieces = pieces_of(binder, list->operands(), /*skips_empty=*/false);
    const auto axis =
        pieces.empty() ? std::nullopt : wrap_axis(expr.operand(1)->constant().toInt(), pieces.front().rank() + 1);
    if (!axis) return false;
    for (View& piece : pieces) piece = piece.with_axis(*axis);
    return join(binder, pieces, *axis, *expr.result());
  };
}

TRACEFOLD_REGISTER_LOWERING(concat, .ops = {Op::Concat});
TRACEFOLD_REGISTER_LOWERING(stack, .aten = "stack");

}  // namespace
}  // namespace tracefold::runtime
