// A convolution as a matrix product that reads its input where it lies, with no padding written out.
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

struct Tap {
  Point shift;
  int64_t row;  ///< The first of its rows in a panel.
};

/// The left operand of a product. It has a row for each point of a grid of `counts` over each volume. That row
/// holds, for each tap, `in.channels` floats from the pixel `point * strides + shift` on, or zeros if there is none
/// such.
struct Neighbourhoods {
  Volumes in;
  Point counts;
  Point strides;
  std::span<const Tap> taps;  ///< At least one.
  int64_t panel_rows = 0;
  /// Each has the next channels of the input and of the result, and panels and a bias of its own.
  int64_t groups = 1;

  /// In floats, from the first tap.
  int64_t offset_of(int64_t tap) const {
    return (in.pixel_at(0, taps[tap].shift) - in.pixel_at(0, taps[0].shift)) * in.pixels.stride;
  }
};

inline constexpr int64_t kMostLocatedTaps = 64;

/// Calls `body(some, is_first, is_last)` for runs of the taps that are short enough to be located.
void for_tap_runs(const Neighbourhoods& a, const auto& body) {
  for (size_t tap = 0; tap < a.taps.size(); tap += kMostLocatedTaps) {
    Neighbourhoods some = a;
    some.taps = a.taps.subspan(tap, std::min<size_t>(kMostLocatedTaps, a.taps.size() - tap));
    body(some, tap == 0, tap + kMostLocatedTaps >= a.taps.size());
  }
}

/// Where a row lies.
struct Location {
  int64_t offset;    ///< Of its first tap, in floats.
  uint64_t outside;  ///< A bit for each tap that misses the volume.
};

/// For at most kMostLocatedTaps taps.
void locate(const Neighbourhoods& a, Range rows, Location* locations);

/// As for patches. `columns` are those of one group.
void gemm(const Neighbourhoods& a, Range rows, const float* panels, int64_t columns, const float* bias,
          const Epilogue& epilogue, Rows<float> out);

/// The weights of groups so narrow that several share a vector, both of inputs and of outputs, or that one fills it
/// exactly.
struct Bundles {
  int64_t groups;       ///< In a vector.
  int64_t outputs;      ///< Of a group.
  const float* panels;  ///< One for each bundle, a vector wide.
  const float* bias;    ///< A vector for each bundle.
  const float* zeros;   ///< One for each input channel.
};

/// The same product for such groups.
void convolve_bundles(const Neighbourhoods& a, Range rows, const Bundles& bundles, const Epilogue& epilogue,
                      Rows<float> out);

}  // namespace tracefold::kernels
