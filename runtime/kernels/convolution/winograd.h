// The transforms of Winograd's convolution, for tiles of 1x4, 2x2 or 4x4 results.
#pragma once

#include <tracefold/runtime/kernels/convolution/volumes.h>

#include <utility>

namespace tracefold::kernels {

/// Transformed weights come in blocks of this many output channels: a packed matrix for each form.
inline constexpr int64_t kWinogradColumns = 64;
inline constexpr int64_t kMostPositions = 81;

/// The tiles that cover a batch of results, in row order.
struct Tiling {
  Point tile;  ///< Along an axis where it is 1, nothing is transformed.
  Point outputs;
  Point strides;  ///< Along the transformed axes, all are 1 or all are 2.
  Point gaps;     ///< Between a tile's pixels, as the window's dilation has it. So many tiles interleave.

  int64_t side(size_t axis) const { return tile[axis] == 1 ? 1 : ((tile[axis] - 1) * strides[axis]) + 3; }
  int64_t positions() const { return side(1) * side(2); }
  /// Of the weights. With a stride of 2, several positions share one.
  int64_t forms(size_t axis) const { return tile[axis] == 1 ? 1 : tile[axis] + 2; }
  int64_t forms() const { return forms(1) * forms(2); }
  int64_t form_of(int64_t position) const {
    return (std::min(position / side(2), forms(1) - 1) * forms(2)) + std::min(position % side(2), forms(2) - 1);
  }
  int64_t count(size_t axis) const {
    const int64_t span = gaps[axis] * tile[axis];
    return (outputs[axis] / span * gaps[axis]) + std::min(gaps[axis], outputs[axis] % span);
  }
  int64_t count() const { return count(0) * count(1) * count(2); }

  /// The image that a tile lies in, and its first result there.
  std::pair<int64_t, Point> corner_of(int64_t number) const {
    Point corner{};
    for (size_t axis = corner.size(); axis-- > 0;) {
      const int64_t index = std::exchange(number, number / count(axis)) % count(axis);
      corner[axis] = (index / gaps[axis] * gaps[axis] * tile[axis]) + (index % gaps[axis]);
    }
    return {number, corner};
  }
  /// How many results a tile has along an axis: fewer, where it overhangs the image.
  int64_t results_from(const Point& corner, size_t axis) const {
    int64_t results = tile[axis];
    while (corner[axis] + ((results - 1) * gaps[axis]) >= outputs[axis]) --results;
    return results;
  }
};

/// A part of the window with three taps along each transformed axis. A larger window has several, whose channels
/// are summed as if they were more inputs.
struct Piece {
  static constexpr int64_t kNoRow = -1;

  Point shift;                  ///< Of its first tap.
  std::array<int64_t, 9> rows;  ///< Each tap's first row in a panel, or kNoRow beyond the window.

  bool has_tap(int64_t y, int64_t x) const { return rows[(y * 3) + x] != kNoRow; }
};

/// The transforms mix all inputs of a tile, so each result gets a rounding error in proportion to the largest, even
/// from outside its own window. A tile is *uneven* if its inputs are more than `widest_range` times those of one
/// such window, in Euclidean length, or are not all finite.
struct Evenness {
  /// In float32, it keeps the error under about 1e-4 of a window's scale.
  static constexpr float kWidestRange = 64;

  const float* gains = nullptr;  ///< For each input channel, how much its square counts.
  bool* is_uneven = nullptr;     ///< Gets a flag for each tile.
  float widest_range = kWidestRange;
};

/// `panels` have `panel_rows` rows each. Those of the result are [piece][input].
void winograd_weights(const Tiling& tiling, std::span<const Piece> pieces, const float* panels, int64_t panel_rows,
                      int64_t inputs, int64_t outputs, float* transformed);
/// The sum of the squares of each input channel's weights, or all of them times one number.
void winograd_gains(const float* panels, int64_t panel_rows, int64_t inputs, int64_t outputs, float* gains);
/// Row p of `out` gets position p of every tile, as [tile][piece][channel], with each tile padded to whole vectors.
/// Up to a vector after a row's end is overwritten.
void winograd_input(const Volumes& in, const Tiling& tiling, std::span<const Piece> pieces, Range tiles,
                    const float* zeros, Rows<float> out, const Evenness& evenness);
/// Row p of `products` is [tile][channel], padded likewise.
void winograd_output(Rows<const float> products, const Tiling& tiling, Range tiles, const float* bias,
                     const Epilogue& epilogue, const Volumes& out);

}  // namespace tracefold::kernels
