// Max and average pools, channels last. The taps of one output pixel that lie in the image are listed once, and
// serve all its channels.
#include <tracefold/runtime/kernels/kernels.h>
#include <tracefold/runtime/kernels/targets.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/pool.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/vectors-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

// With `kCount` of zero, the number of taps is known only at run time.
template <size_t kCount>
HWY_INLINE void take_max(std::span<const float* const> taps, int64_t channels, float* out) {
  const size_t count = kCount > 0 ? kCount : taps.size();
  for_overlapping_vectors(channels, [&](int64_t i, auto access) TRACEFOLD_INLINE {
    Vec largest = count > 0 ? access.get(taps[0] + i) : splat(-std::numeric_limits<float>::infinity());
    auto has_nan = hn::IsNaN(largest);
    HWY_UNROLL(4) for (size_t tap = 1; tap < count; tap += 2) {
      const Vec a = access.get(taps[tap] + i);
      const Vec b = access.get(taps[std::min(tap + 1, count - 1)] + i);
      largest = hn::Max(largest, hn::Max(a, b));
      has_nan = hn::Or(has_nan, hn::IsEitherNaN(a, b));
    }
    access.put(hn::Or(largest, hn::VecFromMask(Tag(), has_nan)), out + i);
  });
}

HWY_INLINE void take_average(std::span<const float* const> taps, int64_t divisor, int64_t channels, float* out) {
  for_overlapping_vectors(channels, [&](int64_t i, auto access) TRACEFOLD_INLINE {
    Vec sum = splat(0);
    for (const float* tap : taps) sum = hn::Add(sum, access.get(tap + i));
    access.put(hn::Div(sum, splat(static_cast<float>(divisor))), out + i);
  });
}

// A window may reach past the padding, and that part never counts.
int64_t taps_with_padding(const Sweep& sweep, int64_t output, int64_t size) {
  return std::min(sweep.taps, size + sweep.pad_end - sweep.first(output));
}

void pool_for(const Image& in, const Window& window, Pooling pooling, const Image& out, Range rows) {
  constexpr size_t kCommonCount = 9;
  const float* table[kMostWindowTaps];
  Rows<float> in_rows[kMostWindowTaps];
  for (int64_t y = rows.begin; y < rows.end; ++y) {
    const Range down = window.y.taps_inside(y, in.height);
    for (int64_t i = 0; i < down.size(); ++i)
      in_rows[i] = in.row(window.y.first(y) + ((down.begin + i) * window.y.dilation));
    const Rows<float> out_row = out.row(y);
    for (int64_t x = 0; x < out.width; ++x) {
      const Range across = window.x.taps_inside(x, in.width);
      size_t count = 0;
      for (int64_t i = 0; i < down.size(); ++i) {
        for (int64_t j = across.begin; j < across.end; ++j)
          table[count++] = in_rows[i][window.x.first(x) + (j * window.x.dilation)];
      }
      const std::span taps(table, count);
      if (pooling == Pooling::Max) {
        count == kCommonCount ? take_max<kCommonCount>(taps, out.channels, out_row[x])
                              : take_max<0>(taps, out.channels, out_row[x]);
      } else {
        const int64_t padded = taps_with_padding(window.y, y, in.height) * taps_with_padding(window.x, x, in.width);
        take_average(taps, pooling == Pooling::Average ? std::ssize(taps) : padded, out.channels, out_row[x]);
      }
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
