// A convolution whose vectors run along a line of pixels, and not along the channels. It is for layers with too few
// channels to fill a vector.
#pragma once

#include <tracefold/runtime/kernels/kernels.h>

namespace tracefold::kernels {

inline constexpr int kPlanarTileOutputs = 3;

/// The vectors of pixels in a tile with so many outputs.
constexpr int planar_tile_vectors(int outputs) { return std::min(12 / outputs, 8); }

/// The outputs of one group.
struct PlanarFilter {
  std::span<const int64_t> offsets;  ///< Of each term's input, from the first.
  Rows<const float> weights;         ///< [output][term]
  const float* bias = nullptr;
  int64_t outputs = 0;
};

/// Lines of results. Neighbours in a line have neighbouring inputs, of which at least a whole vector is read.
struct PlanarLines {
  Rows<const float> in;  ///< The first term of each line's first result.
  Rows<float> out;       ///< For the first output.
  int64_t plane = 0;     ///< From one output's results to the next's.
  int64_t count = 0;
  int64_t width = 0;
};

void convolve_lines(const PlanarFilter& filter, const PlanarLines& lines);

}  // namespace tracefold::kernels
