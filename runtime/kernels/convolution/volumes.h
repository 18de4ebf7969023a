#pragma once

#include <tracefold/runtime/kernels/kernels.h>

namespace tracefold::kernels {

/// Depth, height and width. An image has a depth of 1, and a signal a height of 1 too.
using Point = std::array<int64_t, 3>;

constexpr int64_t volume_of(const Point& sizes) { return sizes[0] * sizes[1] * sizes[2]; }

/// A batch of volumes, channels last.
struct Volumes {
  Rows<float> pixels;
  Point sizes{};
  int64_t channels = 0;

  /// Also for a difference between two places.
  int64_t pixel_at(int64_t image, const Point& place) const {
    return (((((image * sizes[0]) + place[0]) * sizes[1]) + place[1]) * sizes[2]) + place[2];
  }
  bool spans(size_t axis, int64_t place) const { return place >= 0 && place < sizes[axis]; }
};

}  // namespace tracefold::kernels
