// The choice of a layer's arithmetic, as it is bound. It follows a model of the CPU, and never a timing.
#pragma once

#include <tracefold/runtime/matrix/layer.h>

namespace tracefold::runtime {

/// The most that rounding its operands may do to a layer of this precision: the error's length over the result's.
double most_noise(Precision precision);

/// A ReLU straight after a layer gives zeros about half of the time, and the plain kernel leaves them out.
double share_of_plain_steps(const PackedLayer& layer, int64_t rows);

/// What of the weight each row meets, where the rows are windows.
struct TapsInUse {
  std::span<const kernels::Segment> segments;
  int64_t length = 1;  ///< Of each.
  double padding = 0;  ///< How often one lies outside the input.
};

/// The layer's fastest driver for so many rows, which is `plain` or has a stand-in for its kernel.
MatrixDriver fastest_driver(const PackedLayer& layer, const MatrixDriver& plain, int64_t rows,
                            const TapsInUse& taps = {});

/// A stand-in, and what keeps its weight alive.
struct RoundedWeight {
  kernels::StandIn stand_in;
  std::shared_ptr<const std::byte> memory;

  static RoundedWeight of(const kernels::MicroKernel& kernel, const kernels::PanelLayout& layout,
                          const float* panels, Slab& slab);
};

}  // namespace tracefold::runtime
