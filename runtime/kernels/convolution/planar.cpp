// A tile is up to 3 outputs by 4 vectors of pixels. Each term loads its pixels once, and broadcasts a weight for
// each output.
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

constexpr int kMostOutputs = 3;
constexpr int kMostVectors = 4;

// `last` is the access to the last vector.
template <int kOutputs, int kVectors>
HWY_INLINE void convolve_tile(const float* in, const PlanarFilter& filter, Rows<float> out, auto last) {
  Vec sums[kOutputs][kVectors];
  TRACEFOLD_UNROLL for (int o = 0; o < kOutputs; ++o) {
    TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) {
      const float* place = out[o] + (v * kLanes);
      if (filter.bias != nullptr) {
        sums[o][v] = splat(filter.bias[o]);
      } else {
        sums[o][v] = v + 1 < kVectors ? load(place) : last.get(place);
      }
    }
  }
  Rows<const float> weights = filter.weights;
  for (const int64_t offset : filter.offsets) {
    Vec factors[kOutputs];
    TRACEFOLD_UNROLL for (int o = 0; o < kOutputs; ++o) factors[o] = splat(*weights[o]);
    ++weights.data;
    TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) {
      const float* place = in + offset + (v * kLanes);
      const Vec pixels = v + 1 < kVectors ? load(place) : last.get(place);
      TRACEFOLD_UNROLL for (int o = 0; o < kOutputs; ++o) accumulate(sums[o][v], factors[o], pixels);
    }
  }
  TRACEFOLD_UNROLL for (int o = 0; o < kOutputs; ++o) {
    TRACEFOLD_UNROLL for (int v = 0; v + 1 < kVectors; ++v) store(sums[o][v], out[o] + (v * kLanes));
    last.put(sums[o][kVectors - 1], out[o] + ((kVectors - 1) * kLanes));
  }
}

template <int kOutputs, int kVectors>
HWY_NOINLINE void convolve_pixels(const float* in, const PlanarFilter& filter, Rows<float> out, int64_t count) {
  count == kVectors* kLanes
      ? convolve_tile<kOutputs, kVectors>(in, filter, out, Whole())
      : convolve_tile<kOutputs, kVectors>(in, filter, out, Part{static_cast<size_t>(count) % kLanes});
}

void convolve_line_for(const float* in, const PlanarFilter& filter, Rows<float> out, int64_t count) {
  // By outputs, then vectors.
  static constexpr auto kTiles = []<int... kIndices>(std::integer_sequence<int, kIndices...> /*indices*/) {
    return std::array{convolve_pixels<(kIndices / kMostVectors) + 1, (kIndices % kMostVectors) + 1>...};
  }(std::make_integer_sequence<int, kMostOutputs * kMostVectors>());
  for (int64_t x = 0; x < count; x += kMostVectors * kLanes) {
    const int64_t pixels = std::min(kMostVectors * kLanes, count - x);
    for (int64_t first = 0; first < filter.outputs; first += kMostOutputs) {
      const int64_t outputs = std::min<int64_t>(kMostOutputs, filter.outputs - first);
      kTiles[((outputs - 1) * kMostVectors) + ceil_div(pixels, kLanes) - 1](
          in + x,
          {filter.offsets, filter.weights.from(first), filter.bias != nullptr ? filter.bias + first : nullptr},
          out.from(first, x), pixels);
    }
  }
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(convolve_line_for);

void convolve_line(const float* in, const PlanarFilter& filter, Rows<float> out, int64_t count) {
  HWY_DYNAMIC_DISPATCH(convolve_line_for)(in, filter, out, count);
}

}  // namespace tracefold::kernels
#endif
