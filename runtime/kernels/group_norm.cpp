// The two passes of a group norm, channels last, so that a vector holds one pixel of several channels.
//
// The first takes a block of pixels at a time, reads it twice while it is in cache, and merges it with the blocks
// before (Chan, Golub and LeVeque, 1979), so a large mean costs no accuracy.
#include <tracefold/runtime/kernels/kernels.h>
#include <tracefold/runtime/kernels/targets.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/group_norm.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/vectors-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kBlockRows = 16;

void column_moments_for(Rows<const float> x, float* means, float* squares, int64_t rows, int64_t columns) {
  for (int64_t done = 0; done < rows; done += kBlockRows) {
    const int64_t count = std::min(kBlockRows, rows - done);
    const Rows<const float> block = x.from(done);
    const float share = static_cast<float>(count) / static_cast<float>(done + count);
    for_vectors(columns, [&](int64_t i, auto access) TRACEFOLD_INLINE {
      // Measuring from the first element makes the mean of equal elements exact.
      const Vec first = access.get(block[0] + i);
      Vec sum = splat(0);
      for (int64_t row = 1; row < count; ++row) sum = hn::Add(sum, hn::Sub(access.get(block[row] + i), first));
      const Vec mean = hn::MulAdd(sum, splat(1 / static_cast<float>(count)), first);
      Vec square = done > 0 ? access.get(squares + i) : splat(0);
      Vec of_block = splat(0);
      for (int64_t row = 0; row < count; ++row) {
        const Vec centred = hn::Sub(access.get(block[row] + i), mean);
        of_block = hn::MulAdd(centred, centred, of_block);
      }
      const Vec before = done > 0 ? access.get(means + i) : mean;
      const Vec shift = hn::Sub(mean, before);
      square =
          hn::Add(square, hn::MulAdd(hn::Mul(shift, shift), splat(static_cast<float>(done) * share), of_block));
      access.put(hn::MulAdd(shift, splat(share), before), means + i);
      access.put(square, squares + i);
    });
  }
}

void normalize_columns_for(Rows<const float> x, const float* means, const float* factors, const float* bias,
                           const Activation& activation, Rows<float> out, int64_t rows, int64_t columns) {
  const QuickActivation quick(activation);
  for (int64_t done = 0; done < rows; done += kBlockRows) {
    const int64_t end = std::min(rows, done + kBlockRows);
    for_vectors(columns, [&](int64_t i, auto access) TRACEFOLD_INLINE {
      const Vec mean = access.get(means + i);
      const Vec factor = access.get(factors + i);
      const Vec shift = bias != nullptr ? access.get(bias + i) : splat(0);
      for (int64_t row = done; row < end; ++row)
        access.put(quick(hn::MulAdd(hn::Sub(access.get(x[row] + i), mean), factor, shift)), out[row] + i);
    });
    if (!QuickActivation::takes(activation)) finish({.last = activation}, out.from(done), end - done, columns);
  }
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(column_moments_for);
HWY_EXPORT(normalize_columns_for);

void column_moments(Rows<const float> x, float* means, float* squares, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(column_moments_for)(x, means, squares, rows, columns);
}

void normalize_columns(Rows<const float> x, const float* means, const float* factors, const float* bias,
                       const Activation& activation, Rows<float> out, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(normalize_columns_for)(x, means, factors, bias, activation, out, rows, columns);
}

}  // namespace tracefold::kernels
#endif
