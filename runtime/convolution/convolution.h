#pragma once

#include <tracefold/runtime/matrix/product.h>

namespace tracefold::runtime {

/// Depth, height and width, of [batch, channels, spatial...].
inline kernels::Point spatial_sizes(const Dims& sizes) {
  kernels::Point point{1, 1, 1};
  std::copy_backward(sizes.begin() + 2, sizes.end(), point.end());
  return point;
}

/// A layer that mixes channels, with the sizes of one call.
struct Convolution {
  PackedLayer layer;
  int64_t images = 0;
  kernels::Point in{};
  kernels::Point out{};

  const LayerShape& shape() const { return layer.shape(); }
  /// As PyTorch counts them, padding and all.
  Work work(std::string name) const {
    const int64_t pixels = images * kernels::volume_of(shape().is_transposed ? in : out);
    return {std::move(name),
            2.0 * static_cast<double>(pixels) * static_cast<double>(shape().columns() * shape().depth()), true};
  }
};

}  // namespace tracefold::runtime
