// Marks the values whose strides a program can observe, so that they stay the original's.
#pragma once

#include <tracefold/core/ir/graph.h>

namespace tracefold {

/// Pins the values whose strides an op reads, as `as_strided` does.
void pin_read_layouts(Graph& graph);

/// Pins the operands of what `copies_by_layout` where a write or the caller could tell a view from a copy. Written
/// and returned memory must have been pinned.
void pin_reshaped_layouts(Graph& graph);

}  // namespace tracefold
