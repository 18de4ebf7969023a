// The rules that turn expressions into steps. Each one that returns a bool first checks that it applies, and adds
// nothing to the plan if it does not.
#pragma once

#include <tracefold/runtime/lower/parts.h>

namespace tracefold::runtime {

// These take as many parts as they can.
bool lower_on_bytes(Builder& builder, Parts& parts);
bool lower_convolutions(Builder& builder, Parts& parts);
bool lower_linear(Builder& builder, Parts& parts);
bool lower_attention(Builder& builder, Parts& parts);
bool lower_elementwise(Builder& builder, Parts& parts);

bool lower_with_onednn(Builder& builder, const Expr& expr);
bool lower_global_pool(Builder& builder, const Expr& expr);
bool lower_layer_norm(Builder& builder, const Expr& expr);
bool lower_softmax(Builder& builder, const Expr& expr);
bool lower_concat(Builder& builder, const Expr& expr);

/// Evaluates it now, if it is static.
bool lower_static(Builder& builder, Expr& expr);
/// Takes anything. An op that only makes a view needs no step.
void lower_with_aten(Builder& builder, Expr& expr);

}  // namespace tracefold::runtime
