// Softmax and its logarithm. Each row is read three times, from the first-level cache.
#include <tracefold/runtime/kernels/kernels.h>
#include <tracefold/runtime/kernels/targets.h>

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/softmax.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/vectors-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

void softmax_for(Rows<const float> x, const SoftmaxOptions& options, Rows<float> out, int64_t rows,
                 int64_t columns) {
  const Vec scale = splat(options.scale);
  const Vec lowest = splat(kMinusInfinity);
  const Vec least_exponent = options.drops_tiny_weights ? splat(-100) : lowest;
  for (int64_t row = 0; row < rows; ++row) {
    const float* from = x[row];
    const float* mask = options.mask.from(row).data;
    float* to = out[row];
    Vec largest = lowest;
    for_vectors(columns, [&](int64_t i, auto access) TRACEFOLD_INLINE {
      access.put(hn::MulAdd(access.get(from + i), scale, mask != nullptr ? access.get(mask + i) : splat(0)),
                 to + i);
      largest = at_least(largest, access.get_or(lowest, to + i));
    });
    float peak = hn::ReduceMax(Tag(), largest);
    const bool is_masked = options.zeroes_masked_rows && peak == kMinusInfinity;
    if (is_masked) peak = 0;
    const float sum = sum_of(columns, [&](int64_t i, auto access) TRACEFOLD_INLINE {
      const Vec exponent = hn::Mul(hn::Sub(access.get_or(lowest, to + i), splat(peak)), splat(kLog2E));
      const Vec weight = hn::IfThenZeroElse(hn::Lt(exponent, least_exponent), lifted_exp2(exponent));
      access.put(weight, to + i);
      return weight;
    });
    const Vec share = splat(is_masked ? sum : 1 / sum);
    for_vectors(columns, [&](int64_t i, auto access)
                             TRACEFOLD_INLINE { access.put(hn::Mul(access.get(to + i), share), to + i); });
  }
}

void log_softmax_for(Rows<const float> x, Rows<float> out, int64_t rows, int64_t columns) {
  const Vec lowest = splat(kMinusInfinity);
  for (int64_t row = 0; row < rows; ++row) {
    const float* from = x[row];
    float* to = out[row];
    Vec largest = lowest;
    for_vectors(columns, [&](int64_t i, auto access)
                             TRACEFOLD_INLINE { largest = at_least(largest, access.get_or(lowest, from + i)); });
    const Vec peak = splat(hn::ReduceMax(Tag(), largest));
    const float sum = sum_of(columns, [&](int64_t i, auto access) TRACEFOLD_INLINE {
      return lifted_exp2(hn::Mul(hn::Sub(access.get_or(lowest, from + i), peak), splat(kLog2E)));
    });
    const Vec logarithm = splat(std::log(sum * 0x1p-32F));
    for_vectors(columns, [&](int64_t i, auto access) TRACEFOLD_INLINE {
      access.put(hn::Sub(hn::Sub(access.get(from + i), peak), logarithm), to + i);
    });
  }
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(softmax_for);
HWY_EXPORT(log_softmax_for);

void softmax(Rows<const float> x, const SoftmaxOptions& options, Rows<float> out, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(softmax_for)(x, options, out, rows, columns);
}

void log_softmax(Rows<const float> x, Rows<float> out, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(log_softmax_for)(x, out, rows, columns);
}

}  // namespace tracefold::kernels
#endif
