#pragma once

#include <tracefold/runtime/convolution/stage.h>

namespace tracefold::runtime {

/// Adds a step for a dense 3x3 convolution on padded bytes, if Winograd's method is faster for it on this CPU.
bool add_integer_winograd_step(Binder& binder, const Stage& stage, const Matrix& in, const Matrix& out);

}  // namespace tracefold::runtime
