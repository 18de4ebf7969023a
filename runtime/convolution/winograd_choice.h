// The cost model that chooses between the direct method and Winograd's tiles, for floats.
#pragma once

#include <tracefold/runtime/convolution/convolution.h>
#include <tracefold/runtime/kernels/convolution/winograd.h>

namespace tracefold::runtime {

/// Nothing if the direct method is the only one allowed, or the fastest.
std::optional<kernels::Tiling> choose_tiling(const Convolution& convolution);
/// For one group.
double cycles_with(const Convolution& convolution, const kernels::Tiling& tiling);
/// The parts of the window that are transformed one by one.
kernels::Point taps_of_piece(const kernels::Tiling& tiling);

}  // namespace tracefold::runtime
