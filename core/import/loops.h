#pragma once

#include <tracefold/core/ir/graph.h>

namespace tracefold {

/// Gives each value that a loop carries the facts that hold on entry, and that the body is proven to keep.
void infer_loop_facts(const Block& block);

}  // namespace tracefold
