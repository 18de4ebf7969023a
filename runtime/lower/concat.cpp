#include <tracefold/runtime/compile/lowering.h>

namespace tracefold::runtime {
namespace {

bool lies_at(const View& part, const View& place) {
  return part.is_in_arena() && part.buffer == place.buffer && part.offset == place.offset &&
         part.has_strides(place.strides);
}

bool bind_concat(Binder& binder, const Expr& expr) {
  c10::SmallVector<const View*, 8> parts;
  for (const Value* operand : expr.operands()) {
    const View* part = parts.emplace_back(binder.reals(*operand));
    if (part == nullptr || part->rank() != parts.front()->rank()) return false;
  }
  const auto axis = wrap_axis(expr.attrs<AxisAttrs>().axis, parts.front()->rank());
  if (!axis) return false;

  View whole = parts.front()->with_layout(parts.front()->sizes, parts.front()->strides);
  whole.sizes[*axis] = 0;
  bool is_in_place = true;
  for (const View* part : parts) {
    const View place = whole.narrowed(*axis, whole.sizes[*axis], part->sizes[*axis]);
    if (place.sizes != part->sizes) return false;
    is_in_place = is_in_place && lies_at(*part, place);
    whole.sizes[*axis] += part->sizes[*axis];
  }
  if (is_in_place) {
    binder.bind(*expr.result(), whole);
    return true;
  }

  const bool has_channels_last = whole.rank() > 2 && std::ranges::any_of(parts, [](const View* part) {
                                   return part->sizes[1] > 1 && part->strides[1] == 1;
                                 });
  whole = binder.allocate_result(*expr.result(), whole.sizes,
                                 has_channels_last ? channels_last(whole.rank()) : row_major(whole.rank()),
                                 binder.grid_for(*expr.result()));
  int64_t start = 0;
  for (const View* part : parts) {
    const View place = whole.narrowed(*axis, std::exchange(start, start + part->sizes[*axis]), part->sizes[*axis]);
    if (!lies_at(*part, place)) add_copy(binder, *part, place);
  }
  return true;
}

Bind concat(Parts& parts, const Shared& /*shared*/) {
  return [&expr = parts.advance()](Binder& binder) { return bind_concat(binder, expr); };
}

TRACEFOLD_REGISTER_LOWERING(concat, .ops = {Op::Concat});

}  // namespace
}  // namespace tracefold::runtime
