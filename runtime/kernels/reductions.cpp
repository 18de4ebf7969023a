// Layer norm, softmax and means. Each row is read two or three times, from the first-level cache. Long sums are
// made in blocks, which keeps their rounding error small and gives the core independent chains to work on.
#include <tracefold/runtime/kernels/kernels.h>
#include <tracefold/runtime/kernels/targets.h>

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/reductions.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/vectors-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kBlock = 16 * kLanes;
constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

// `term(index, access)` must be zero in the lanes beyond the row.
HWY_INLINE float sum_of(int64_t count, const auto& term) {
  Vec total = splat(0);
  for (int64_t start = 0; start < count; start += kBlock) {
    Vec block = splat(0);
    for_vectors(std::min(kBlock, count - start),
                [&](int64_t i, auto access) TRACEFOLD_INLINE { block = hn::Add(block, term(start + i, access)); });
    total = hn::Add(total, block);
  }
  return hn::ReduceSum(Tag(), total);
}

void layer_norm_for(Rows<const float> x, Rows<const float> addend, const NormParameters& parameters,
                    Rows<float> out, int64_t rows, int64_t columns) {
  const auto [weight, bias, epsilon] = parameters;
  const auto count = static_cast<float>(columns);
  for (int64_t row = 0; row < rows; ++row) {
    const float* from = x[row];
    float* to = out[row];
    if (addend.data != nullptr) {
      for_vectors(columns, [&](int64_t i, auto access) TRACEFOLD_INLINE {
        access.put(hn::Add(access.get(from + i), access.get(addend[row] + i)), to + i);
      });
      from = to;
    }
    // Measuring from the first element makes the mean of equal elements exact.
    const Vec first = splat(from[0]);
    const Vec mean =
        splat(from[0] +
              (sum_of(columns, [&](int64_t i, auto access)
                                   TRACEFOLD_INLINE { return hn::Sub(access.get_or(first, from + i), first); }) /
               count));
    const float squares = sum_of(columns, [&](int64_t i, auto access) TRACEFOLD_INLINE {
      const Vec centred = hn::Sub(access.get_or(mean, from + i), mean);
      return hn::Mul(centred, centred);
    });
    const Vec scale = splat(1 / std::sqrt((squares / count) + epsilon));
    for_vectors(columns, [&](int64_t i, auto access) TRACEFOLD_INLINE {
      const Vec normal = hn::Mul(hn::Sub(access.get(from + i), mean), scale);
      access.put(hn::MulAdd(normal, weight != nullptr ? access.get(weight + i) : splat(1),
                            bias != nullptr ? access.get(bias + i) : splat(0)),
                 to + i);
    });
  }
}

void softmax_for(Rows<const float> x, const SoftmaxOptions& options, Rows<float> out, int64_t rows,
                 int64_t columns) {
  const Vec scale = splat(options.scale);
  const Vec lowest = splat(kMinusInfinity);
  const Vec least_exponent = options.is_attention ? splat(-100) : lowest;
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
    const bool is_masked = options.is_attention && peak == kMinusInfinity;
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

void column_means_for(Rows<const float> x, float* out, int64_t rows, int64_t columns) {
  const int64_t block = std::max<int64_t>(16, static_cast<int64_t>(std::sqrt(rows)) / 4 * 2);
  const Vec share = splat(1 / static_cast<float>(rows));
  for (int64_t start = 0; start < rows; start += block) {
    const int64_t end = std::min(rows, start + block);
    for_vectors(columns, [&](int64_t i, auto access) TRACEFOLD_INLINE {
      Vec even = splat(0);
      Vec odd = splat(0);
      int64_t row = start;
      for (; row + 2 <= end; row += 2) {
        even = hn::Add(even, access.get(x[row] + i));
        odd = hn::Add(odd, access.get(x[row + 1] + i));
      }
      if (row < end) even = hn::Add(even, access.get(x[row] + i));
      access.put(hn::MulAdd(hn::Add(even, odd), share, start > 0 ? access.get(out + i) : splat(0)), out + i);
    });
  }
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(layer_norm_for);
HWY_EXPORT(softmax_for);
HWY_EXPORT(column_means_for);

void layer_norm(Rows<const float> x, Rows<const float> addend, const NormParameters& parameters, Rows<float> out,
                int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(layer_norm_for)(x, addend, parameters, out, rows, columns);
}

void softmax(Rows<const float> x, const SoftmaxOptions& options, Rows<float> out, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(softmax_for)(x, options, out, rows, columns);
}

void column_means(Rows<const float> x, float* out, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(column_means_for)(x, out, rows, columns);
}

}  // namespace tracefold::kernels
#endif
