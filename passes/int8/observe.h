#pragma once

#include <tracefold/core/ir/graph.h>
#include <tracefold/core/pass/calibration.h>
#include <tracefold/passes/int8/histogram.h>

namespace tracefold {

/// Runs the examples through a copy of the graph, one at a time, and returns a histogram for each of these values
/// of its body. Throws an Error if an example fails, or if it or one of the values is not finite.
std::vector<Histogram> observe(const Graph& graph, const Values& values, const Calibration& calibration);

}  // namespace tracefold
