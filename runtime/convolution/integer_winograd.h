#pragma once

#include <tracefold/runtime/convolution/convolution.h>

namespace tracefold::runtime {

/// Adds a step for a plain 3x3 convolution of bytes, if Winograd's method is faster for it on this CPU.
bool add_integer_winograd_step(Binder& binder, const Convolution& convolution, const View& x,
                               const Destination& destination);

}  // namespace tracefold::runtime
