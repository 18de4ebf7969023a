#include <tracefold/runtime/lower/layouts.h>
#include <tracefold/runtime/lower/rules.h>

namespace tracefold::runtime {
namespace {

bool lies_at(const View& part, const View& place) {
  return part.buffer == place.buffer && part.offset == place.offset && part.has_strides(place.strides);
}

}  // namespace

bool lower_concat(Builder& builder, const Expr& expr) {
  std::vector<View> parts;
  for (const Value* operand : expr.operands()) {
    const auto part = operand_view(builder, *operand, Operands::MayBeBytes);
    if (!part || part->rank() == 0 || (!parts.empty() && part->rank() != parts.front().rank())) return false;
    parts.push_back(*part);
  }
  const int64_t axis = c10::maybe_wrap_dim(expr.attrs<AxisAttrs>().axis, parts.front().rank());
  View whole = parts.front();
  whole.sizes[axis] = 0;
  bool is_in_place = true;
  for (const View& part : parts) {
    const View place = whole.narrowed(axis, whole.sizes[axis], part.sizes[axis]);
    if (place.sizes != part.sizes) return false;
    is_in_place = is_in_place && lies_at(part, place);
    whole.sizes[axis] += part.sizes[axis];
  }
  if (is_in_place) {
    builder.bind(*expr.result(), whole);
    return true;
  }

  const bool has_channels_last = whole.rank() > 2 && std::ranges::any_of(parts, [](const View& part) {
                                   return part.sizes[1] > 1 && part.strides[1] == 1;
                                 });
  whole = builder.allocate_result(*expr.result(), whole.sizes,
                                  has_channels_last ? channels_last(whole.rank()) : row_major(whole.rank()),
                                  grid_wanted_for(*expr.result()));
  int64_t start = 0;
  for (const View& part : parts) {
    const View place = whole.narrowed(axis, std::exchange(start, start + part.sizes[axis]), part.sizes[axis]);
    if (!lies_at(part, place)) add_copy(builder, part, place);
  }
  return true;
}

}  // namespace tracefold::runtime
