#pragma once

#include <tracefold/core/ir/graph.h>

#include <span>

namespace tracefold {

/// Makes a front end's graphs, in which every call is opaque, ready for passes: ATen calls become core ops,
/// in-place ops become pure where they can, and what remains observable is pinned. Pass all methods of one module
/// together.
void canonicalize(std::span<Graph* const> methods);

}  // namespace tracefold
