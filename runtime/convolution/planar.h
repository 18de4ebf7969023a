// A convolution on floats with its channels first, for layers that have too few of them to fill a vector.
#pragma once

#include <tracefold/runtime/convolution/convolution.h>

namespace tracefold::runtime {

/// In cycles of two vector multiply-adds. Infinite if it does not take the layer.
double estimate_planar_cycles(const Convolution& convolution);

/// `x` is a batch. The destination has a row for each channel of each image.
void add_planar_step(Binder& binder, const Convolution& convolution, const View& x, const Destination& destination);

}  // namespace tracefold::runtime
