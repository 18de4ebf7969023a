// A convolution whose vectors run along a line of pixels, and not along the channels. It is for layers with too few
// channels to fill a vector.
#pragma once

#include <tracefold/runtime/kernels/kernels.h>

namespace tracefold::kernels {

/// The outputs of one group.
struct PlanarFilter {
  std::span<const int64_t> offsets;  ///< Of each term's input, from the first.
  Rows<const float> weights;         ///< [output][term]
  const float* bias = nullptr;       ///< Null if the results hold the sums so far.
  int64_t outputs = 0;
};

/// Row o of `out` gets output o for `count` neighbouring pixels, whose inputs are neighbours too.
void convolve_line(const float* in, const PlanarFilter& filter, Rows<float> out, int64_t count);

}  // namespace tracefold::kernels
