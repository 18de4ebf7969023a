// `where` and `masked_fill`, for floats.
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/compile/parameters.h>
#include <tracefold/runtime/elementwise/arithmetic.h>
#include <tracefold/runtime/elementwise/selection.h>

#include <cfloat>

namespace tracefold::runtime {
namespace {

bool bind_where(Binder& binder, const WhereCall& call, const Value& result) {
  const View* flags = binder.view(*call.condition);
  const std::optional<View> a = view_beside(binder, *call.if_true, *call.if_false);
  const std::optional<View> b = view_beside(binder, *call.if_false, *call.if_true);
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

// A number that is no constant might not fit a float, and ATen has the error for that.
bool fits_floats(const Value* choice) {
  return choice->facts().is_tensor() || fits_float(choice->immediate().value_or(DBL_MAX));
}

Bind where(Parts& parts, const Shared& /*shared*/) {
  const Expr& expr = parts.advance();
  const WhereCall call = WhereCall::of(expr);
  if (!fits_floats(call.if_true) || !fits_floats(call.if_false)) return {};
  return [call, &expr](Binder& binder) { return bind_where(binder, call, *expr.result()); };
}

TRACEFOLD_REGISTER_LOWERING(where, .ops = {Op::Where});

}  // namespace
}  // namespace tracefold::runtime
