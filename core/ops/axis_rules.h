// How ops treat axes, scales and shifts: the rules for `source_axis` and `commutes` that several ops share.
#pragma once

#include <tracefold/core/ops/op_info.h>

#include <optional>

namespace tracefold::rules {

inline Commutes any_affine(const Expr& /*expr*/) { return {Commutes::Scale::Any, true}; }
inline Commutes any_scale(const Expr& /*expr*/) { return {Commutes::Scale::Any, false}; }
/// The op picks among elements by their order, which a positive scale and a shift both keep.
inline Commutes order_only(const Expr& /*expr*/) { return {Commutes::Scale::Positive, true}; }
inline Commutes positive_scale(const Expr& /*expr*/) { return {Commutes::Scale::Positive, false}; }

using Axis = std::optional<int64_t>;

inline Axis same_axis(const Expr& /*expr*/, int64_t axis) { return axis; }

/// Every axis is kept but the one that the attributes name.
template <class AttrsWithAxis>
Axis other_axis(const Expr& expr, int64_t axis) {
  const Axis changed = expr.result()->shape().from_end(expr.attrs<AttrsWithAxis>().axis);
  return changed && changed != axis ? Axis(axis) : std::nullopt;
}

/// The axes as negative numbers, if all of them can be placed.
std::optional<Ints> from_end(const Shape& shape, const Ints& axes);
/// The axis that is `axis` once the `dropped` ones are gone.
int64_t before_dropping(Ints dropped, int64_t axis);

}  // namespace tracefold::rules
