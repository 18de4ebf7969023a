#pragma once

#include <tracefold/runtime/convolution/convolution.h>

namespace tracefold::runtime {

/// Adds a step for a convolution of floats, if the layer allows Winograd's method and that is faster.
bool add_winograd_step(Binder& binder, const Convolution& convolution, const View& x,
                       const Destination& destination);

}  // namespace tracefold::runtime
