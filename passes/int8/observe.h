#pragma once

#include <tracefold/core/ir/graph.h>
#include <tracefold/core/pass/calibration.h>

namespace tracefold {

/// Runs the examples through a copy of the graph, one at a time, and shows `see` each of these values of its body,
/// as contiguous floats on the CPU. Throws an Error if an example fails, or if it or one of the values is not
/// finite.
void observe(const Graph& graph, const Values& values, const Calibration& calibration,
             const std::function<void(const Value&, const at::Tensor&)>& see);

}  // namespace tracefold
