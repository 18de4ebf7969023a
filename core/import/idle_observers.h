#pragma once

#include <tracefold/core/ir/graph.h>

#include <span>

namespace tracefold {

/// A fake quantize that is fused with its observer is declared to write its buffers. Where the observer is off for
/// good, this replaces it by a plain one.
void drop_idle_observers(std::span<Graph* const> methods);

}  // namespace tracefold
