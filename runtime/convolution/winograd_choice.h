// The cost model that chooses between the direct method and Winograd's tiles, for floats.
#pragma once

#include <tracefold/runtime/convolution/convolution.h>
#include <tracefold/runtime/kernels/convolution/winograd.h>

namespace tracefold::runtime {

struct WinogradMethod {
  kernels::Tiling tiling;
  const kernels::MicroKernel* stand_in = nullptr;  ///< For its products. Null for float32.
  float widest_range = kernels::Evenness::kWidestRange;
  double cycles = 0;  ///< Of one group.
};

/// The parts of the window that are transformed one by one.
kernels::Point taps_of_piece(const kernels::Tiling& tiling);

/// The fastest whose products have at most this noise, or nothing if the direct method is faster, or is the only
/// one that may be used.
std::optional<WinogradMethod> choose_winograd(const Convolution& convolution, double most_noise);

}  // namespace tracefold::runtime
