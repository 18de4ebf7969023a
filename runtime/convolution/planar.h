// A convolution on floats with its channels first, for layers that have too few of them to fill a vector.
#pragma once

#include <tracefold/runtime/convolution/convolution.h>

namespace tracefold::runtime {

/// Whether it takes the layer, and is far faster than the matrix engine. `is_returned` if the caller gets the
/// result, and so with its channels first.
bool suits_planes(const Convolution& convolution, const View& x, bool is_returned);

/// All three are batches. `out` is contiguous.
void add_planar_step(Binder& binder, const Convolution& convolution, const View& x, const Epilogue& epilogue,
                     const std::optional<View>& addend, const View& out);

}  // namespace tracefold::runtime
