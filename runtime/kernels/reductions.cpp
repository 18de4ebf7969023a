// Sums, means, extremes and Euclidean lengths, along rows or down columns. Long sums are made in blocks, which
// keeps their rounding error small.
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

template <Reduction kKind>
struct Reducer {
  static constexpr bool kIsExtreme = kKind == Reduction::Max || kKind == Reduction::Min;

  HWY_INLINE static Vec neutral() {
    return splat(kIsExtreme ? (kKind == Reduction::Max ? 1 : -1) * kMinusInfinity : 0);
  }
  HWY_INLINE static Vec term(Vec x) { return kKind == Reduction::Length ? hn::Mul(x, x) : x; }
  HWY_INLINE static Vec join(Vec a, Vec b) {
    if constexpr (!kIsExtreme) return hn::Add(a, b);
    return kKind == Reduction::Max ? larger(a, b) : smaller(a, b);
  }
  HWY_INLINE static Vec finish(Vec total, int64_t count) {
    if constexpr (kKind == Reduction::Mean) return hn::Div(total, splat(static_cast<float>(count)));
    return kKind == Reduction::Length ? hn::Sqrt(total) : total;
  }

  HWY_INLINE static float extreme_of(const float* row, int64_t count) {
    Vec extreme = neutral();
    for_vectors(count, [&](int64_t i, auto access)
                           TRACEFOLD_INLINE { extreme = join(extreme, access.get_or(neutral(), row + i)); });
    if (!hn::AllFalse(Tag(), hn::IsNaN(extreme))) return std::numeric_limits<float>::quiet_NaN();
    return kKind == Reduction::Max ? hn::ReduceMax(Tag(), extreme) : hn::ReduceMin(Tag(), extreme);
  }

  static void along_rows(Rows<const float> x, float* out, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; ++row) {
      const auto at = [from = x[row]](int64_t i, auto access)
                          TRACEFOLD_INLINE { return term(access.get(from + i)); };
      out[row] = kIsExtreme ? extreme_of(x[row], columns) : sum_of(columns, at);
    }
    for_vectors(rows, [&](int64_t i, auto access)
                          TRACEFOLD_INLINE { access.put(finish(access.get(out + i), columns), out + i); });
  }

  static void down_columns(Rows<const float> x, float* out, int64_t rows, int64_t columns) {
    const int64_t block = std::max<int64_t>(16, static_cast<int64_t>(std::sqrt(rows)) / 4 * 2);
    for (int64_t start = 0; start < rows; start += block) {
      const int64_t end = std::min(rows, start + block);
      for_vectors(columns, [&](int64_t i, auto access) TRACEFOLD_INLINE {
        Vec even = neutral();
        Vec odd = neutral();
        int64_t row = start;
        for (; row + 2 <= end; row += 2) {
          even = join(even, term(access.get(x[row] + i)));
          odd = join(odd, term(access.get(x[row + 1] + i)));
        }
        if (row < end) even = join(even, term(access.get(x[row] + i)));
        const Vec total = join(join(even, odd), start > 0 ? access.get(out + i) : neutral());
        access.put(end == rows ? finish(total, rows) : total, out + i);
      });
    }
  }
};

HWY_INLINE void with_reducer(Reduction reduction, const auto& body) {
  switch (reduction) {
    using enum Reduction;
    case Sum:
      return body(Reducer<Sum>());
    case Mean:
      return body(Reducer<Mean>());
    case Max:
      return body(Reducer<Max>());
    case Min:
      return body(Reducer<Min>());
    case Length:
      return body(Reducer<Length>());
  }
}

void reduce_rows_for(Reduction reduction, Rows<const float> x, float* out, int64_t rows, int64_t columns) {
  with_reducer(reduction,
               [&](auto reducer) TRACEFOLD_INLINE { decltype(reducer)::along_rows(x, out, rows, columns); });
}

void reduce_columns_for(Reduction reduction, Rows<const float> x, float* out, int64_t rows, int64_t columns) {
  with_reducer(reduction,
               [&](auto reducer) TRACEFOLD_INLINE { decltype(reducer)::down_columns(x, out, rows, columns); });
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(reduce_rows_for);
HWY_EXPORT(reduce_columns_for);

void reduce_rows(Reduction reduction, Rows<const float> x, float* out, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(reduce_rows_for)(reduction, x, out, rows, columns);
}

void reduce_columns(Reduction reduction, Rows<const float> x, float* out, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(reduce_columns_for)(reduction, x, out, rows, columns);
}

}  // namespace tracefold::kernels
#endif
