#pragma once

#include <tracefold/passes/common/affine.h>

#include <cstdint>

namespace tracefold {

/// Where the layers lie that take over a constant factor.
enum class Toward : std::uint8_t { Producers, Consumers };

/// Removes `root`, for which `is_affine` holds, by moving what it does into layers.
///
/// It asks first and moves second. Starting at the root, it works out the factor that each connected value must
/// carry, up to the layers on one side, and on the other up to expressions that apply that very factor, which
/// vanish. It declines if anything else reads or makes such a value, or if two paths disagree.
Outcome move_into_layers(Expr& root, Toward toward, Rewriter& rewriter);

}  // namespace tracefold
