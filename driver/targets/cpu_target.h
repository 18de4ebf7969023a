#pragma once

#include <tracefold/core/ir/graph.h>
#include <tracefold/core/pass/config.h>
#include <tracefold/core/pass/report.h>

namespace tracefold {

/// Replaces each part of the graph that the runtime can speed up by a call of a compiled program.
void compile_parts(Graph& graph, const RuntimeConfig& config, Report& report);

}  // namespace tracefold
