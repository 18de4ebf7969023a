// How ops treat axes, scales and shifts: the `source_axis` and `commutes` columns of the op tables.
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
Axis pool_axis(const Expr& expr, int64_t axis);
Axis global_pool_axis(const Expr& expr, int64_t axis);
Axis reduce_axis(const Expr& expr, int64_t axis);
Axis reshape_axis(const Expr& expr, int64_t axis);
Axis permute_axis(const Expr& expr, int64_t axis);
Axis transpose_axis(const Expr& expr, int64_t axis);
Axis select_axis(const Expr& expr, int64_t axis);
Axis flip_axis(const Expr& expr, int64_t axis);
Axis pad_axis(const Expr& expr, int64_t axis);

/// Every axis is kept but the one that the attributes name.
template <class AttrsWithAxis>
Axis other_axis(const Expr& expr, int64_t axis) {
  const Axis changed = expr.result()->shape().from_end(expr.attrs<AttrsWithAxis>().axis);
  return changed && changed != axis ? Axis(axis) : std::nullopt;
}

}  // namespace tracefold::rules
