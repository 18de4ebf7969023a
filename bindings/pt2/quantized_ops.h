#pragma once

#include <tracefold/bindings/pt2/scope.h>

namespace tracefold::pt2 {

/// The ops of `quantized_decomposed` are defined in Python. This spells a call of one as the arithmetic that it
/// does there, bit for bit. Nothing for any other op.
std::optional<Values> emit_quantized_op(const Emitter& emitter, const Scope& scope, const Json& graph,
                                        const Json& node, std::string_view name);

}  // namespace tracefold::pt2
