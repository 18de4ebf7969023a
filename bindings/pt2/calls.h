#pragma once

#include <tracefold/bindings/pt2/scope.h>

namespace tracefold::pt2 {

/// Emits a node of `graph` that calls an op or a function on numbers, and returns its results.
Values emit_call(const Emitter& emitter, const Scope& scope, const Json& graph, const Json& node);

}  // namespace tracefold::pt2
