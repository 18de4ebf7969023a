// A tile is up to 3 outputs by some vectors of pixels, which may be of several lines. Each term loads its pixels
// once, and broadcasts a weight for each output.
#include <tracefold/runtime/kernels/convolution/planar.h>

#include <tracefold/runtime/kernels/targets.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/convolution/planar.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/vectors-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

template <int kOutputs, int kVectors>
HWY_INLINE void convolve_tile(const PlanarFilter& filter, const float* const (&in)[kVectors],
                              float* const (&out)[kVectors], int64_t plane, auto access) {
  Vec sums[kOutputs][kVectors];
  TRACEFOLD_UNROLL for (int o = 0; o < kOutputs; ++o) {
    TRACEFOLD_UNROLL for (Vec& sum : sums[o]) sum = splat(filter.bias[o]);
  }
  Rows<const float> weights = filter.weights;
  for (const int64_t offset : filter.offsets) {
    Vec factors[kOutputs];
    TRACEFOLD_UNROLL for (int o = 0; o < kOutputs; ++o) factors[o] = splat(*weights[o]);
    ++weights.data;
    TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vec pixels = load(in[v] + offset);
      TRACEFOLD_UNROLL for (int o = 0; o < kOutputs; ++o) accumulate(sums[o][v], factors[o], pixels);
    }
  }
  TRACEFOLD_UNROLL for (int o = 0; o < kOutputs; ++o) {
    TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) access.put(sums[o][v], out[v] + (o * plane));
  }
}

// The last vector of a line overlaps the one before it, and the last tile is filled with repeats.
template <int kOutputs>
void convolve_outputs(const PlanarFilter& filter, const PlanarLines& lines) {
  constexpr int kVectors = planar_tile_vectors(kOutputs);
  const auto [from, to, plane, count, width] = lines;
  const int64_t last = std::max<int64_t>(width - kLanes, 0);
  for (int64_t next_line = 0, next_x = 0; next_line < count;) {
    const float* in[kVectors];
    float* out[kVectors];
    TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) {
      const int64_t line = std::min(next_line, count - 1);
      const int64_t x = std::min(next_x, last);
      in[v] = from[line] + x;
      out[v] = to[line] + x;
      next_line += x == last ? 1 : 0;
      next_x = x == last ? 0 : x + kLanes;
    }
    width >= kLanes ? convolve_tile<kOutputs>(filter, in, out, plane, Whole())
                    : convolve_tile<kOutputs>(filter, in, out, plane, Part{static_cast<size_t>(width)});
  }
}

void convolve_lines_for(const PlanarFilter& filter, const PlanarLines& lines) {
  static constexpr std::array kByOutputs{convolve_outputs<1>, convolve_outputs<2>,
                                         convolve_outputs<kPlanarTileOutputs>};
  PlanarLines some = lines;
  for (int64_t first = 0; first < filter.outputs; first += kPlanarTileOutputs) {
    some.out = lines.out.from(0, first * lines.plane);
    kByOutputs[std::min<int64_t>(kPlanarTileOutputs, filter.outputs - first) - 1](
        {filter.offsets, filter.weights.from(first), filter.bias + first}, some);
  }
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(convolve_lines_for);

void convolve_lines(const PlanarFilter& filter, const PlanarLines& lines) {
  HWY_DYNAMIC_DISPATCH(convolve_lines_for)(filter, lines);
}

}  // namespace tracefold::kernels
#endif
