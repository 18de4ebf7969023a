// A transposed convolution that goes by its inputs: one product gives each pixel's terms for all taps, and those
// are added to the results that they meet. Going by the results, as the direct method does, looks at every tap for
// each, though with a large or dilated window few meet an input.
#pragma once

#include <tracefold/runtime/convolution/convolution.h>

namespace tracefold::runtime {

/// Adds the step, if that is far faster than the direct method. `x` is a batch of floats.
bool add_overlap_add_step(Binder& binder, const Convolution& convolution, const View& x,
                          const Destination& destination);

}  // namespace tracefold::runtime
