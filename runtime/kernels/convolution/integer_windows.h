// Depthwise convolution and pools on bytes, with sums of 32 bits.
#pragma once

#include <tracefold/runtime/kernels/cells.h>

namespace tracefold::kernels {

/// `taps` are [channels / lanes][row][column][lanes]. Where sums are exact, each holds the bytes of four rows, and
/// those beyond the window do not matter. `padding` is a pixel of zero points. `how` starts at the image's first
/// pixel.
void depthwise(const ImageOf<uint8_t>& in, const Window& window, const int32_t* taps, const uint8_t* padding,
               const Output& how, int64_t out_width, Range rows);

void max_pool(const ImageOf<uint8_t>& in, const Window& window, const ImageOf<uint8_t>& out, Range rows);

/// `sums` is padded to whole vectors.
void column_sums(Rows<const uint8_t> x, int32_t* sums, int64_t rows, int64_t columns);

}  // namespace tracefold::kernels
