// `where` and `masked_fill`, for floats.
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/compile/parameters.h>
#include <tracefold/runtime/elementwise/arithmetic.h>
#include <tracefold/runtime/elementwise/selection.h>

namespace tracefold::runtime {
namespace {

bool bind_choice(Binder& binder, const Value& condition, const Value& if_true, const Value& if_false,
                 const Value& result) {
  const View* flags = binder.view(condition);
  const std::optional<View> a = view_beside(binder, if_true, if_false);
  const std::optional<View> b = view_beside(binder, if_false, if_true);
  if (flags == nullptr || flags->dtype != at::kBool || flags->numel() == 0 || !a || !b) return false;
  std::optional<Dims> sizes = broadcast_sizes(a->sizes, b->sizes);
  if (sizes) sizes = broadcast_sizes(*sizes, flags->sizes);
  if (!sizes) return false;
  const std::array views{as_floats(binder, *a).broadcast_to(*sizes), as_floats(binder, *b).broadcast_to(*sizes),
                         flags->broadcast_to(*sizes)};
  const Dims order = common_order(views);
  add_select(binder, views[2], views[0], views[1], binder.allocate_result(result, *sizes, order), order);
  return true;
}

bool fits_floats(const Value* operand) { return fits_float(operand->immediate().value_or(0)); }

Bind where(Parts& parts, const Shared& /*shared*/) {
  const Expr& expr = parts.advance();
  if (!std::ranges::all_of(expr.operands(), fits_floats)) return {};
  return [&expr](Binder& binder) {
    return bind_choice(binder, *expr.operand(0), *expr.operand(1), *expr.operand(2), *expr.result());
  };
}

Bind masked_fill(Parts& parts, const Shared& /*shared*/) {
  const Expr& expr = parts.advance();
  if (!expr.operand(2)->is_immediate() || !fits_floats(expr.operand(2))) return {};
  return [&expr](Binder& binder) {
    return bind_choice(binder, *expr.operand(1), *expr.operand(2), *expr.operand(0), *expr.result());
  };
}

TRACEFOLD_REGISTER_LOWERING(where, .aten = "where.self where.ScalarSelf where.ScalarOther");
TRACEFOLD_REGISTER_LOWERING(masked_fill, .aten = "masked_fill.Scalar");

}  // namespace
}  // namespace tracefold::runtime
