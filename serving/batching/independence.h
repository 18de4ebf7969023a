#pragma once

#include <tracefold/core/ir/graph.h>

namespace tracefold::serving {

/// For a graph without state. Nothing if it proves that calls may be joined: concatenated along the first axis of
/// each tensor, they give results that are those of the calls alone, concatenated in the same way. Otherwise the
/// reason.
///
/// The proof holds for a joined call that raises no error, and whose results have a slice for each of its rows. It
/// adds to the graph's facts.
std::optional<std::string> why_calls_cannot_join(Graph& graph);

/// Whether a call may write to the module's attributes.
bool has_state(const Graph& graph);

}  // namespace tracefold::serving
