// Winograd's F(4 x 4, 3 x 3) on bytes. It is exact, since it computes in integers.
#pragma once

#include <tracefold/runtime/kernels/cells.h>

namespace tracefold::kernels {

inline constexpr int64_t kTileSide = 4;
inline constexpr int64_t kTilePositions = 36;
inline constexpr int64_t kBytesOfPair = 18;  ///< The taps of two channels.
inline constexpr int64_t kPairsOfSlice = 32;
/// Of an output's weights of one sign. Then 64 times any result still fits 32 bits.
inline constexpr int64_t kMostWeightSum = INT32_MAX / 64 / UINT8_MAX;

/// The tiles of 4 x 4 results that cover a batch, in row order. Images are counted with their padding.
struct ByteTiling {
  ImageOf<uint8_t> first_image;

  int64_t out_height() const { return first_image.height - 2; }
  int64_t out_width() const { return first_image.width - 2; }
  int64_t down() const { return ceil_div(out_height(), kTileSide); }
  int64_t across() const { return ceil_div(out_width(), kTileSide); }
};

/// Row t of `pairs` gets tile t as [slice][position][channel], in 16 bits, with the channels padded to whole
/// vectors.
void winograd_input(const ByteTiling& tiling, Range tiles, Rows<int32_t> pairs);

/// Multiplies those by whole panels of [pair of channels][tap][column][2] weights. Row y of `sums` gets that row of
/// every tile, as [tile][x][column], with the columns padded to whole panels.
void winograd_sums(Rows<const int32_t> pairs, int64_t tiles, int64_t inputs, const int8_t* panels, int64_t columns,
                   Rows<int32_t> sums, int32_t* scratch);
inline int64_t winograd_scratch_words(int64_t tiles) {
  return kTilePositions * (kPairsOfSlice + 1 + tiles) * panel_width();
}

}  // namespace tracefold::kernels
