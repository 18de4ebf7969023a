// Padding with a number, or with the reflection, the edge or the other end of the operand.
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/compile/parameters.h>

namespace tracefold::runtime {
namespace {

using Mode = PadCall::Mode;

// The sizes of the padded result, and where the operand starts in it.
struct Margins {
  Dims sizes;
  Dims start;
};

// `amounts` go before and after each axis, from the last back. None may be negative.
Margins margins_of(const View& x, c10::IntArrayRef amounts) {
  Margins margins{x.sizes, Dims(x.rank(), 0)};
  for (size_t i = 0, axis = x.rank() - 1; i < amounts.size(); i += 2, --axis) {
    margins.start[axis] = amounts[i];
    margins.sizes[axis] += amounts[i] + amounts[i + 1];
  }
  return margins;
}

bool bind_constant_pad(Binder& binder, const Expr& expr, Dims amounts, double value) {
  const View* input = binder.floats(*expr.operand(0));
  if (input == nullptr || !fits_float(value) || amounts.size() % 2 != 0 || std::ssize(amounts) > 2 * input->rank())
    return false;
  View x = *input;
  for (size_t i = 0; i < amounts.size(); ++i) {
    const int64_t axis = x.rank() - 1 - static_cast<int64_t>(i / 2);
    const int64_t cut = std::max<int64_t>(-amounts[i], 0);
    if (cut >= x.sizes[axis]) return false;
    x = x.narrowed(axis, i % 2 == 0 ? cut : 0, x.sizes[axis] - cut);
    amounts[i] += cut;
  }
  const auto [sizes, start] = margins_of(x, amounts);
  if (sizes == x.sizes && may_share(expr, *expr.operand(0))) {
    binder.bind(*expr.result(), x.with_layout(x.sizes, x.strides));
  } else {
    x = as_floats(binder, x);
    add_padded_copy(binder, x, start, value, binder.allocate_result(*expr.result(), sizes, x.usual_order()));
  }
  return true;
}

// The `count` elements that go before or after those of `inside`.
View margin_from(const View& inside, int64_t axis, int64_t count, bool is_before, Mode mode) {
  const int64_t size = inside.sizes[axis];
  if (mode == Mode::Reflect) return inside.narrowed(axis, is_before ? 1 : size - 1 - count, count).flipped(axis);
  if (mode == Mode::Circular) return inside.narrowed(axis, is_before ? size - count : 0, count);
  return inside.narrowed(axis, is_before ? 0 : size - 1, 1).without_axis(axis).with_axis(axis, count);
}

bool bind_copying_pad(Binder& binder, const Expr& expr, const Dims& amounts, Mode mode) {
  const View* x = binder.floats(*expr.operand(0));
  const int64_t axes = std::ssize(amounts) / 2;
  if (x == nullptr || amounts.size() % 2 != 0 || axes < 1 || axes > 3 || x->rank() <= axes || x->rank() > axes + 2)
    return false;
  for (size_t i = 0; i < amounts.size(); ++i) {
    if (amounts[i] < 0 || (mode != Mode::Replicate && amounts[i] >= x->sizes[x->rank() - 1 - (i / 2)]))
      return false;
  }
  const auto [sizes, start] = margins_of(*x, amounts);
  const View floats = as_floats(binder, *x);
  View done = binder.allocate_result(*expr.result(), sizes, floats.usual_order());
  for (int64_t axis = 0; axis < done.rank(); ++axis) done = done.narrowed(axis, start[axis], floats.sizes[axis]);
  add_copy(binder, floats, done);
  for (int64_t axis = done.rank() - 1; axis >= done.rank() - axes; --axis) {
    const int64_t after = sizes[axis] - start[axis] - done.sizes[axis];
    add_copy(binder, margin_from(done, axis, start[axis], /*is_before=*/true, mode),
             done.narrowed(axis, -start[axis], start[axis]));
    add_copy(binder, margin_from(done, axis, after, /*is_before=*/false, mode),
             done.narrowed(axis, done.sizes[axis], after));
    done = done.narrowed(axis, -start[axis], sizes[axis]);
  }
  return true;
}

Bind constant_pad(Parts& parts, const Shared& /*shared*/) {
  return [&expr = parts.advance()](Binder& binder) {
    const auto& [amounts, value] = expr.attrs<PadAttrs>();
    return bind_constant_pad(binder, expr, Dims(c10::IntArrayRef(amounts)), value);
  };
}

// The amounts may follow from sizes.
Bind pad_with_mode(Parts& parts, const Shared& /*shared*/) {
  const Expr& expr = parts.advance();
  const auto call = PadCall::of(expr);
  if (!call) return {};
  return [&expr, call = *call](Binder& binder) {
    const std::optional<Dims> amounts = binder.known_integers(*call.amounts);
    if (!amounts || (call.axes && std::ssize(*amounts) != 2 * *call.axes)) return false;
    return call.mode == Mode::Constant ? bind_constant_pad(binder, expr, *amounts, call.value)
                                       : bind_copying_pad(binder, expr, *amounts, call.mode);
  };
}

TRACEFOLD_REGISTER_LOWERING(constant_pad, .ops = {Op::Pad});
TRACEFOLD_REGISTER_LOWERING(pad_with_mode, .ops = {Op::PadWithMode});

}  // namespace
}  // namespace tracefold::runtime
