// What the rules for the facts of results share. A rule states only what holds whenever the op succeeds.
#pragma once

#include <tracefold/core/ir/expr.h>

namespace tracefold::rules {

inline const Facts& input(const Expr& expr, size_t slot = 0) { return expr.operand(slot)->facts(); }

/// What holds for a value that is one or the other. It has the first one's type, and no symbols.
Facts shared_facts(const Facts& first, const Facts& second);

Facts same(const Expr& expr);
/// The same shape; the same dtype if it is floating.
Facts floating(const Expr& expr);
/// The same dtype, and this shape.
Facts with_shape(const Expr& expr, Shape shape);
/// The same dtype, and the shape without this axis.
Facts dropped(const Expr& expr, int64_t axis);

Shape broadcast_pair(const Shape& a, const Shape& b);
/// The shape to which all tensor operands broadcast.
Shape broadcast(const Expr& expr);

/// `shape`, with unknown axes in front where that is needed to list its last `rank` axes.
Shape with_min_rank(Shape shape, int64_t rank);
/// The size that an integer value is known to hold.
Dim dim_of(const Value& size);

// A split has several results, so its rules do not fit its row. They are defined with it, in families/slicing.cpp.
Facts split(const Expr& expr, size_t piece);
/// The sizes of the pieces of a split, for an axis of this size. Empty if it would fail, or give other pieces.
Ints piece_sizes(const Expr& split, int64_t total);

}  // namespace tracefold::rules
