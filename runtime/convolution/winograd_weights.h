// What Winograd's convolution derives from a layer's weight. All of it lives as long as the module.
#pragma once

#include <tracefold/runtime/convolution/winograd_choice.h>
#include <tracefold/runtime/matrix/arithmetic.h>

namespace tracefold::runtime {

std::vector<kernels::Piece> pieces_of(const LayerShape& shape, const kernels::Tiling& tiling);

/// Both have a row for each group, as `kernels::winograd_weights` and `kernels::winograd_gains` give it.
kernels::Rows<const float> transformed_weights(const PackedLayer& layer, const kernels::Tiling& tiling);
kernels::Rows<const float> channel_gains(const PackedLayer& layer);

/// The transformed weights for the method's stand-in, as [group][form]. Empty if it cannot hold some.
std::span<const RoundedWeight> rounded_forms(const PackedLayer& layer, const WinogradMethod& method);

}  // namespace tracefold::runtime
