#include <tracefold/core/ops/axis_rules.h>

#include <algorithm>

namespace tracefold::rules {

std::optional<Ints> from_end(const Shape& shape, const Ints& axes) {
  Ints negative;
  for (const int64_t axis : axes) {
    const Axis found = shape.from_end(axis);
    if (!found) return std::nullopt;
    negative.push_back(*found);
  }
  return negative;
}

int64_t before_dropping(Ints dropped, int64_t axis) {
  std::ranges::sort(dropped, std::greater());
  for (const int64_t gone : dropped) axis -= gone >= axis ? 1 : 0;
  return axis;
}

}  // namespace tracefold::rules
