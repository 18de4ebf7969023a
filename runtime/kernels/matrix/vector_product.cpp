// A vector times a matrix that is not packed, as one query meets the keys and values of a cache. Each element of
// the matrix is read once, where it lies, so packing would cost more than the product.
//
// If the matrix's rows are contiguous, a few vectors of sums go down all rows. If its columns are, each is a dot
// product; four share the loads of the vector.
#include <tracefold/runtime/kernels/kernels.h>
#include <tracefold/runtime/kernels/targets.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/matrix/vector_product.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/vectors-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

constexpr int kChains = 4;

template <int kVectors>
HWY_INLINE void sum_rows(const float* x, Rows<const float> matrix, float* out, int64_t depth, auto access) {
  Vec sums[kVectors];
  TRACEFOLD_UNROLL for (Vec& sum : sums) sum = splat(0);
  for (int64_t k = 0; k < depth; ++k) {
    TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] =
        hn::MulAdd(splat(x[k]), access.get(matrix[k] + (v * kLanes)), sums[v]);
  }
  TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) access.put(sums[v], out + (v * kLanes));
}

void times_rows_for(const float* x, Rows<const float> matrix, float* out, int64_t depth, int64_t columns) {
  int64_t done = 0;
  for (; done + (kChains * kLanes) <= columns; done += kChains * kLanes)
    sum_rows<kChains>(x, matrix.from(0, done), out + done, depth, Whole());
  for_vectors(columns - done, [&](int64_t i, auto access) TRACEFOLD_INLINE {
    sum_rows<1>(x, matrix.from(0, done + i), out + done + i, depth, access);
  });
}

template <int kColumns>
HWY_INLINE void dot_columns(const float* x, Rows<const float> by_column, float* out, int64_t depth) {
  Vec sums[kColumns];
  TRACEFOLD_UNROLL for (Vec& sum : sums) sum = splat(0);
  for_vectors(depth, [&](int64_t k, auto access) TRACEFOLD_INLINE {
    TRACEFOLD_UNROLL for (int c = 0; c < kColumns; ++c) sums[c] =
        hn::MulAdd(access.get(x + k), access.get(by_column[c] + k), sums[c]);
  });
  TRACEFOLD_UNROLL for (int c = 0; c < kColumns; ++c) out[c] = hn::ReduceSum(Tag(), sums[c]);
}

void times_columns_for(const float* x, Rows<const float> by_column, float* out, int64_t depth, int64_t columns) {
  int64_t done = 0;
  for (; done + kChains <= columns; done += kChains)
    dot_columns<kChains>(x, by_column.from(done), out + done, depth);
  for (; done < columns; ++done) dot_columns<1>(x, by_column.from(done), out + done, depth);
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(times_rows_for);
HWY_EXPORT(times_columns_for);

void vector_product(const float* x, Rows<const float> matrix, int64_t column_stride, float* out, int64_t depth,
                    int64_t columns) {
  if (column_stride == 1) return HWY_DYNAMIC_DISPATCH(times_rows_for)(x, matrix, out, depth, columns);
  HWY_DYNAMIC_DISPATCH(times_columns_for)(x, {matrix.data, column_stride}, out, depth, columns);
}

}  // namespace tracefold::kernels
#endif
