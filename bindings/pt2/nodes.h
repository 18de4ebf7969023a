#pragma once

#include <tracefold/bindings/pt2/origins.h>
#include <tracefold/bindings/pt2/scope.h>

namespace tracefold::pt2 {

/// Emits the nodes of an exported graph, and of the graphs inside them, and returns its outputs.
Values emit_graph(const Emitter& emitter, const Origins& origins, const Json& graph, const Values& inputs);

}  // namespace tracefold::pt2
