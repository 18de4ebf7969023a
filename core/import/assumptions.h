// The guards that a recording of a Python model leaves, one for each thing that Python learned about a tensor.
#pragma once

#include <tracefold/core/ir/graph.h>

namespace tracefold {

/// The message of each begins so.
inline constexpr std::string_view kAssumption = "the model was recorded on the assumption that ";

/// Drops those that the facts prove, or that an earlier one repeats. The others read each size from the first value
/// that has it, so that they stand in the way of no rewrite after that.
void simplify_assumptions(Graph& graph);

}  // namespace tracefold
