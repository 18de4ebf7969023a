#include <tracefold/core/ops/axis_rules.h>

#include <algorithm>

namespace tracefold::rules {
namespace {

const Shape& input(const Expr& expr) { return expr.operand(0)->shape(); }

std::optional<Ints> from_end(const Shape& shape, const Ints& axes) {
  Ints negative;
  for (const int64_t axis : axes) {
    const Axis found = shape.from_end(axis);
    if (!found) return std::nullopt;
    negative.push_back(*found);
  }
  return negative;
}

// The axis that is `axis` once the `dropped` ones are gone.
int64_t before_dropping(Ints dropped, int64_t axis) {
  std::ranges::sort(dropped, std::greater());
  for (const int64_t gone : dropped) axis -= gone >= axis ? 1 : 0;
  return axis;
}

// Whether two runs of axes provably hold as many elements.
bool same_count(c10::ArrayRef<Dim> a, c10::ArrayRef<Dim> b) {
  const auto factorize = [](c10::ArrayRef<Dim> dims) {
    std::pair<int64_t, Ints> product{1, {}};
    for (const Dim dim : dims) {
      if (is_number(dim)) {
        product.first *= dim;
      } else {
        product.second.push_back(dim);
      }
    }
    std::ranges::sort(product.second);
    return product;
  };
  return factorize(a) == factorize(b);
}

}  // namespace

Axis pool_axis(const Expr& expr, int64_t axis) {
  return axis < -std::ssize(expr.attrs<PoolAttrs>().kernel) ? Axis(axis) : std::nullopt;
}

Axis global_pool_axis(const Expr& expr, int64_t axis) {
  const auto [spatial_rank, flat] = expr.attrs<GlobalPoolAttrs>();
  if (flat) return axis - spatial_rank;
  return axis < -spatial_rank ? Axis(axis) : std::nullopt;
}

Axis reduce_axis(const Expr& expr, int64_t axis) {
  const auto& attrs = expr.attrs<ReduceAttrs>();
  const auto reduced = from_end(input(expr), attrs.axes);
  if (!reduced || reduced->empty()) return std::nullopt;
  if (!attrs.keep_axes) return before_dropping(*reduced, axis);
  return std::ranges::count(*reduced, axis) == 0 ? Axis(axis) : std::nullopt;
}

Axis reshape_axis(const Expr& expr, int64_t axis) {
  const Shape& from = input(expr);
  const Shape& to = expr.result()->shape();
  const auto target = to.index_of(axis);
  if (!target) return std::nullopt;
  const c10::ArrayRef<Dim> before(from.dims);
  const c10::ArrayRef<Dim> after(to.dims);
  for (int64_t source = 0; source < from.min_rank(); ++source) {
    if (!proven_equal(before[source], after[*target])) continue;
    if (same_count(before.slice(source + 1), after.slice(*target + 1)) ||
        (!from.open && !to.open && same_count(before.slice(0, source), after.slice(0, *target)))) {
      return source - from.min_rank();
    }
  }
  return std::nullopt;
}

Axis permute_axis(const Expr& expr, int64_t axis) {
  const Ints& axes = expr.attrs<AxesAttrs>().axes;
  const int64_t rank = std::ssize(axes);
  return axis < -rank ? std::nullopt : Shape::of_rank(rank).from_end(axes[rank + axis]);
}

Axis transpose_axis(const Expr& expr, int64_t axis) {
  const Axis first = input(expr).from_end(expr.attrs<AxisPairAttrs>().first);
  const Axis second = input(expr).from_end(expr.attrs<AxisPairAttrs>().second);
  if (!first || !second) return std::nullopt;
  if (axis == first) return second;
  return axis == second ? first : axis;
}

Axis select_axis(const Expr& expr, int64_t axis) {
  const Axis dropped = input(expr).from_end(expr.attrs<SelectAttrs>().axis);
  return dropped ? Axis(before_dropping({*dropped}, axis)) : std::nullopt;
}

Axis flip_axis(const Expr& expr, int64_t axis) {
  const auto flipped = from_end(input(expr), expr.attrs<AxesAttrs>().axes);
  return flipped && std::ranges::count(*flipped, axis) == 0 ? Axis(axis) : std::nullopt;
}

Axis pad_axis(const Expr& expr, int64_t axis) {
  const Ints& amounts = expr.attrs<PadAttrs>().amounts;
  const int64_t pair = 2 * (-axis - 1);
  return pair >= std::ssize(amounts) || (amounts[pair] == 0 && amounts[pair + 1] == 0) ? Axis(axis) : std::nullopt;
}

}  // namespace tracefold::rules
