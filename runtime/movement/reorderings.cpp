// Ops that move elements about, as copies between views.
#include <tracefold/runtime/compile/lowering.h>

namespace tracefold::runtime {
namespace {

bool bind_flip(Binder& binder, const Expr& expr) {
  const View* x = binder.floats(*expr.operand(0));
  if (x == nullptr || x->dtype != at::kFloat) return false;
  View flipped = *x;
  Dims seen;
  for (const int64_t given : expr.attrs<AxesAttrs>().axes) {
    const std::optional<int64_t> axis = wrap_axis(given, x->rank());
    // Within a row, ATen's vectors are faster.
    if (!axis || std::ranges::count(seen, *axis) > 0 || x->strides[*axis] == 1) return false;
    flipped = flipped.flipped(seen.emplace_back(*axis));
  }
  add_copy(binder, flipped, binder.allocate_result(*expr.result(), flipped.sizes, x->usual_order()));
  return true;
}

void add_roll(Binder& binder, const View& from, const View& to, c10::IntArrayRef shifts, int64_t axis) {
  if (axis == from.rank()) return add_copy(binder, from, to);
  const int64_t moved = shifts[axis];
  const int64_t rest = from.sizes[axis] - moved;
  add_roll(binder, from.narrowed(axis, 0, rest), to.narrowed(axis, moved, rest), shifts, axis + 1);
  if (moved > 0) add_roll(binder, from.narrowed(axis, rest, moved), to.narrowed(axis, 0, moved), shifts, axis + 1);
}

bool bind_roll(Binder& binder, const Expr& expr) {
  constexpr size_t kMostAxes = 3;  // Each doubles the number of copies.
  const View* x = binder.floats(*expr.operand(0));
  const std::optional<Dims> given = binder.known_integers(*expr.operand(1));
  const std::optional<Dims> axes = binder.known_integers(*expr.operand(2));
  if (x == nullptr || !given || !axes || axes->empty() || axes->size() > kMostAxes || given->size() != axes->size())
    return false;
  Dims shifts(x->rank(), 0);
  for (size_t i = 0; i < axes->size(); ++i) {
    const std::optional<int64_t> axis = wrap_axis((*axes)[i], x->rank());
    if (!axis) return false;
    const int64_t size = x->sizes[*axis];
    shifts[*axis] = (shifts[*axis] + ((*given)[i] % size) + size) % size;
  }
  const View from = as_floats(binder, *x);
  add_roll(binder, from, binder.allocate_result(*expr.result(), from.sizes, from.usual_order()), shifts, 0);
  return true;
}

// [batch, channels * r * r, height, width] and [batch, channels, height * r, width * r], with the same six axes.
std::pair<View, View> as_blocks(const View& deep, const View& wide, int64_t factor) {
  return {deep.unflattened(1, factor).unflattened(1, factor).permuted({0, 1, 4, 2, 5, 3}),
          wide.unflattened(3, factor).unflattened(2, factor)};
}

bool bind_pixel_shuffle(Binder& binder, const Expr& expr, int64_t factor, bool widens) {
  constexpr int64_t kFewChannels = 8;  // Their pixels are too short to be copied one by one.
  const View* x = binder.floats(*expr.operand(0));
  if (x == nullptr || x->rank() != 4 || factor > x->numel()) return false;
  const Dims& in = x->sizes;
  if (widens ? in[1] % (factor * factor) != 0 : in[2] % factor != 0 || in[3] % factor != 0) return false;
  const Dims sizes = widens ? Dims{in[0], in[1] / factor / factor, in[2] * factor, in[3] * factor}
                            : Dims{in[0], in[1] * factor * factor, in[2] / factor, in[3] / factor};
  const View from = as_floats(binder, *x);
  const View to =
      binder.allocate_result(*expr.result(), sizes, sizes[1] < kFewChannels ? row_major(4) : from.usual_order());
  const auto [deep, wide] = widens ? as_blocks(from, to, factor) : as_blocks(to, from, factor);
  add_copy(binder, widens ? deep : wide, widens ? wide : deep);
  return true;
}

Bind flip(Parts& parts, const Shared& /*shared*/) {
  return [&expr = parts.advance()](Binder& binder) { return bind_flip(binder, expr); };
}

Bind roll(Parts& parts, const Shared& /*shared*/) {
  return [&expr = parts.advance()](Binder& binder) { return bind_roll(binder, expr); };
}

Bind pixel_shuffle(Parts& parts, const Shared& /*shared*/) {
  const Expr& expr = parts.advance();
  if (expr.operand(1)->immediate().value_or(0) < 1) return {};
  return [&expr, widens = expr.callee()->is_aten("pixel_shuffle")](Binder& binder) {
    return bind_pixel_shuffle(binder, expr, expr.operand(1)->constant().toInt(), widens);
  };
}

TRACEFOLD_REGISTER_LOWERING(flip, .ops = {Op::Flip});
TRACEFOLD_REGISTER_LOWERING(roll, .aten = "roll");
TRACEFOLD_REGISTER_LOWERING(pixel_shuffle, .aten = "pixel_shuffle pixel_unshuffle");

}  // namespace
}  // namespace tracefold::runtime
