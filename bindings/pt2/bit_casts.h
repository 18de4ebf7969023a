#pragma once

#include <tracefold/core/ir/graph.h>

namespace tracefold::pt2 {

/// TorchScript has no `x.view(dtype)`, so each becomes a copy of the same bits. Throws an Error where a write could
/// tell the copy from the view.
void copy_bit_casts(Graph& graph);

}  // namespace tracefold::pt2
