// Max and average pools, channels last. The taps of one output pixel that lie in the image are listed once, and
// serve all its channels. Away from the borders, one list serves a whole row.
#include <tracefold/runtime/kernels/kernels.h>
#include <tracefold/runtime/kernels/targets.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/convolution/pool.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/vectors-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

// Neighbouring output pixels, whose taps lie `step` further on for each.
struct Run {
  std::span<const float* const> taps;
  int64_t step;
  int64_t pixels;
  int64_t channels;
  Rows<float> out;
};

// With `kCount` of zero, the number of taps is known only at run time.
template <size_t kCount>
HWY_NOINLINE void take_max(const Run run) {
  const size_t count = kCount > 0 ? kCount : run.taps.size();
  for (int64_t pixel = 0; pixel < run.pixels; ++pixel) {
    for_overlapping_vectors(run.channels, [&](int64_t channel, auto access) TRACEFOLD_INLINE {
      const auto at = [&](size_t tap) TRACEFOLD_INLINE {
        return in_register(access.get(run.taps[tap] + ((pixel * run.step) + channel)));
      };
      Vec largest = count > 0 ? at(0) : splat(kMinusInfinity);
      auto has_nan = hn::IsNaN(largest);
      HWY_UNROLL(4) for (size_t tap = 1; tap < count; tap += 2) {
        const Vec a = at(tap);
        const Vec b = at(std::min(tap + 1, count - 1));
        largest = hn::Max(largest, hn::Max(a, b));
        has_nan = hn::Or(has_nan, hn::IsEitherNaN(a, b));
      }
      access.put(hn::Or(largest, hn::VecFromMask(Tag(), has_nan)), run.out[pixel] + channel);
    });
  }
}

void take_max_of_any(const Run& run) {
  if (run.taps.size() == 4) return take_max<4>(run);
  run.taps.size() == 9 ? take_max<9>(run) : take_max<0>(run);
}

void take_average(const Run run, int64_t divisor) {
  for (int64_t pixel = 0; pixel < run.pixels; ++pixel) {
    for_overlapping_vectors(run.channels, [&](int64_t channel, auto access) TRACEFOLD_INLINE {
      Vec sum = splat(0);
      for (const float* tap : run.taps) sum = hn::Add(sum, access.get(tap + ((pixel * run.step) + channel)));
      access.put(hn::Div(sum, splat(static_cast<float>(divisor))), run.out[pixel] + channel);
    });
  }
}

// A window may reach past the padding, and that part never counts.
int64_t taps_with_padding(const Sweep& sweep, int64_t output, int64_t size) {
  return std::min(sweep.taps, size + sweep.pad_end - sweep.first(output));
}

void pool_for(const Image& in, const Window& window, Pooling pooling, const Image& out, Range rows) {
  const float* table[kMostWindowTaps];
  Rows<float> in_rows[kMostWindowTaps];
  for (int64_t y = rows.begin; y < rows.end; ++y) {
    const Range down = window.y.taps_inside(y, in.height);
    for (int64_t i = 0; i < down.size(); ++i)
      in_rows[i] = in.row(window.y.first(y) + ((down.begin + i) * window.y.dilation));
    const Rows<float> out_row = out.row(y);
    for (int64_t x = 0; x < out.width;) {
      const Range across = window.x.taps_inside(x, in.width);
      size_t count = 0;
      for (int64_t i = 0; i < down.size(); ++i) {
        for (int64_t j = across.begin; j < across.end; ++j)
          table[count++] = in_rows[i][window.x.first(x) + (j * window.x.dilation)];
      }
      int64_t end = x + 1;
      while (end < out.width && window.x.stays_inside({x, end + 1}, in.width)) ++end;
      const Run run{{table, count}, window.x.stride * in.pixel_stride, end - x, out.channels, out_row.from(x)};
      if (pooling != Pooling::Max) {
        const int64_t padded = taps_with_padding(window.y, y, in.height) * taps_with_padding(window.x, x, in.width);
        take_average(run, pooling == Pooling::Average ? std::ssize(run.taps) : padded);
      } else {
        take_max_of_any(run);
      }
      x = end;
    }
  }
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(pool_for);

void pool(const Image& in, const Window& window, Pooling pooling, const Image& out, Range rows) {
  HWY_DYNAMIC_DISPATCH(pool_for)(in, window, pooling, out, rows);
}

}  // namespace tracefold::kernels
#endif
