#pragma once

#include <tracefold/runtime/matrix/product.h>

namespace tracefold::runtime {

/// For estimates of cost, whose products an integer may not hold.
constexpr double real(int64_t count) { return static_cast<double>(count); }

/// Depth, height and width, of [batch, channels, spatial...].
inline kernels::Point spatial_sizes(const Dims& sizes) {
  kernels::Point point{1, 1, 1};
  std::copy_backward(sizes.begin() + 2, sizes.end(), point.end());
  return point;
}

/// Of `count` places that start at `first`, how many lie in an axis of this size.
int64_t count_inside(int64_t first, int64_t stride, int64_t count, int64_t size);

/// A layer that mixes channels, with the sizes of one call.
struct Convolution {
  PackedLayer layer;
  int64_t images = 0;
  kernels::Point in{};
  kernels::Point out{};

  const LayerShape& shape() const { return layer.shape(); }
  /// How many products of a weight and an input there are, apart from those with padding.
  double products_inside() const;
  /// Along one axis, how many pairs of a window and a tap miss the padding, and their share of all.
  int64_t pairs_inside(size_t axis) const;
  double share_inside(size_t axis) const;
  double share_inside() const { return share_inside(0) * share_inside(1) * share_inside(2); }
  /// What the direct method computes, over what is inside: a tile takes a tap if any of its rows needs it.
  double excess_of_tiles() const { return 1 + (real(kernels::kTileRows - 1) / real(in[2])); }
  /// As PyTorch counts them, padding and all.
  Work work(std::string name) const {
    const int64_t pixels = images * kernels::volume_of(shape().is_transposed ? in : out);
    return {std::move(name), 2 * real(pixels) * real(shape().columns() * shape().depth()), true};
  }
};

}  // namespace tracefold::runtime
