#pragma once

#include <tracefold/core/pass/config.h>
#include <tracefold/runtime/plan/plan.h>
#include <tracefold/runtime/weights.h>

namespace tracefold::runtime {

/// A plan for inputs with the shapes, strides and numbers of these. Null if there can be none, as when they are
/// wrong.
std::shared_ptr<const Plan> make_plan(const Graph& graph, const Weights& weights, const RuntimeConfig& config,
                                      const Stack& inputs);

}  // namespace tracefold::runtime
