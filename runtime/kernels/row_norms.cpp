// Layer norm and RMS norm. Each row is read two or three times, from the first-level cache.
#include <tracefold/runtime/kernels/kernels.h>
#include <tracefold/runtime/kernels/targets.h>

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/row_norms.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/vectors-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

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

void rms_norm_for(Rows<const float> x, const NormParameters& parameters, Rows<float> out, int64_t rows,
                  int64_t columns) {
  const float* weight = parameters.weight;
  for (int64_t row = 0; row < rows; ++row) {
    const float* from = x[row];
    float* to = out[row];
    const float squares = sum_of(columns, [&](int64_t i, auto access) TRACEFOLD_INLINE {
      const Vec value = access.get(from + i);
      return hn::Mul(value, value);
    });
    const Vec scale = splat(1 / std::sqrt((squares / static_cast<float>(columns)) + parameters.epsilon));
    for_vectors(columns, [&](int64_t i, auto access) TRACEFOLD_INLINE {
      access.put(
          hn::Mul(hn::Mul(access.get(from + i), scale), weight != nullptr ? access.get(weight + i) : splat(1)),
          to + i);
    });
  }
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(layer_norm_for);
HWY_EXPORT(rms_norm_for);

void layer_norm(Rows<const float> x, Rows<const float> addend, const NormParameters& parameters, Rows<float> out,
                int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(layer_norm_for)(x, addend, parameters, out, rows, columns);
}

void rms_norm(Rows<const float> x, const NormParameters& parameters, Rows<float> out, int64_t rows,
              int64_t columns) {
  HWY_DYNAMIC_DISPATCH(rms_norm_for)(x, parameters, out, rows, columns);
}

}  // namespace tracefold::kernels
#endif
