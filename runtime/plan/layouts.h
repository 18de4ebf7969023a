// Getting values into the layouts that kernels want, with a copy only where it takes one.
#pragma once

#include <tracefold/runtime/plan/binder.h>

namespace tracefold::runtime {

/// Both have the same sizes. They have the same dtype too, unless one or both are bytes on a grid.
void add_copy(Binder& binder, const View& from, const View& to);

/// Copies `x` into `whole`, from the place `start` on, and fills the rest of it with `value`, which for bytes must
/// be 0.
void add_padded_copy(Binder& binder, const View& x, const Dims& start, double value, const View& whole);

/// Floats for bytes on a grid, in the same layout. Anything else stays as it is.
View as_floats(Binder& binder, const View& view);
/// A dense copy with its axes in this order, unless it already lies so.
View as_dense(Binder& binder, const View& view, const Dims& order);
/// A contiguous copy that may outlive the call.
View copy_to_tensor(Binder& binder, const View& view);
/// Whether the expression's result may be this operand's own memory: nothing writes to either, or sees the alias.
bool may_share(const Expr& expr, const Value& operand);
/// The last axis, with all others merged.
Matrix as_matrix(Binder& binder, const View& view);
/// The same for [batch, channels, spatial...]: a row for each pixel.
Matrix as_pixels(Binder& binder, const View& view);

}  // namespace tracefold::runtime
