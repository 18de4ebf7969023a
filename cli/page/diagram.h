#pragma once

#include <tracefold/plugin.h>

#include "../output.h"

namespace tracefold::cli {

/// The graph as a list of boxes, the root first. A box is an op, or a module with `children`, which are laid out as
/// they stand while all of them are folded. The page stretches that layout when one unfolds.
Json diagram(const Graph& graph);

}  // namespace tracefold::cli
