// A transposed convolution that goes by its inputs: one product gives each pixel's terms for all taps, and those
// are added to the results that they meet. Going by the results, as the direct method does, looks at every tap for
// each, though with a large or dilated window few meet an input.
#pragma once

#include <tracefold/runtime/convolution/convolution.h>

namespace tracefold::runtime {

/// In cycles of two vector multiply-adds.
double estimate_overlap_add_cycles(const Convolution& convolution);

/// `x` is a batch of floats. The destination has a row for each pixel or, if it `has_planes`, for each channel of
/// each image.
void add_overlap_add_step(Binder& binder, const Convolution& convolution, const View& x,
                          const Destination& destination, bool has_planes);

}  // namespace tracefold::runtime
