// A few rows times a matrix that is not packed, as one query meets the keys and values of a cache. Each element of
// the matrix is read from memory once, where it lies, so packing would cost more than the product.
//
// If the matrix's rows are contiguous, tiles of sums go along a few of them at a time. If its columns are, each
// result is a dot product; four share the loads of the left row.
#include <tracefold/runtime/kernels/kernels.h>
#include <tracefold/runtime/kernels/targets.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/matrix/unpacked_product.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/vectors-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

// After the first rows of the matrix, the results hold the sums so far. `last` is the access to the last vector.
template <int kRows, int kVectors>
HWY_INLINE void sum_rows(const UnpackedProduct& product, int64_t row, Range depth, int64_t column, auto last) {
  const Rows<const float> left = product.left.from(row);
  const Rows<const float> right = product.right.from(0, column);
  const Rows<float> out = product.out.from(row, column);
  Vec sums[kRows][kVectors];
  const auto for_sums = [&](const auto& body) TRACEFOLD_INLINE {
    TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) {
      TRACEFOLD_UNROLL for (int v = 0; v + 1 < kVectors; ++v) body(sums[r][v], r, v * kLanes, Whole());
      body(sums[r][kVectors - 1], r, (kVectors - 1) * kLanes, last);
    }
  };
  for_sums([&](Vec& sum, int r, int64_t i, auto access) TRACEFOLD_INLINE {
    sum = depth.begin == 0 ? splat(product.start_of(row + r)) : access.get(out[r] + i);
  });
  for (int64_t k = depth.begin; k < depth.end; ++k) {
    for_sums([&](Vec& sum, int r, int64_t i, auto access)
                 TRACEFOLD_INLINE { sum = hn::MulAdd(splat(left[r][k]), access.get(right[k] + i), sum); });
  }
  for_sums([&](Vec sum, int r, int64_t i, auto access) TRACEFOLD_INLINE { access.put(sum, out[r] + i); });
}

// The last columns are one tile too, since a single sum would wait for each of its terms in turn.
template <int kRows, int kMostVectors>
HWY_INLINE void sum_last_columns(const UnpackedProduct& product, int64_t row, Range depth, int64_t column) {
  const int64_t of_last_vector = product.columns - column - ((kMostVectors - 1) * kLanes);
  if constexpr (kMostVectors > 1) {
    if (of_last_vector <= 0) return sum_last_columns<kRows, kMostVectors - 1>(product, row, depth, column);
  }
  for_vectors(of_last_vector, [&](int64_t /*index*/, auto access) TRACEFOLD_INLINE {
    sum_rows<kRows, kMostVectors>(product, row, depth, column, access);
  });
}

template <int kRows>
void times_rows(const UnpackedProduct& product, int64_t row, Range depth) {
  constexpr int kVectors = kRows <= 2 ? 4 : 2;
  int64_t done = 0;
  for (; done + (kVectors * kLanes) <= product.columns; done += kVectors * kLanes)
    sum_rows<kRows, kVectors>(product, row, depth, done, Whole());
  sum_last_columns<kRows, kVectors>(product, row, depth, done);
}

// The core's own prefetching follows only so many rows.
void times_rows_for(const UnpackedProduct& product) {
  static constexpr std::array kByRows{times_rows<1>, times_rows<2>, times_rows<3>, times_rows<kFewRows>};
  constexpr int64_t kStreams = 8;
  const bool is_one_stream = product.columns <= 2 * kLineFloats;
  const int64_t step = is_one_stream ? product.depth + 1 : kStreams;
  for (int64_t k = 0; k == 0 || k < product.depth; k += step) {
    const Range depth{k, std::min(k + step, product.depth)};
    for (int64_t row = 0; row < product.rows; row += kFewRows)
      kByRows[std::min(product.rows - row, kFewRows) - 1](product, row, depth);
  }
}

// The last four columns may repeat one.
void times_columns_for(const UnpackedProduct& product) {
  constexpr int kColumns = 4;
  const auto [left, right, column_stride, out, rows, depth, count, row_bias] = product;
  for (int64_t first = 0; first < count; first += kColumns) {
    const float* columns[kColumns];
    TRACEFOLD_UNROLL for (int c = 0; c < kColumns; ++c) columns[c] =
        right.data + (std::min(first + c, count - 1) * column_stride);
    for (int64_t row = 0; row < rows; ++row) {
      Vec sums[kColumns] = {splat(0), splat(0), splat(0), splat(0)};
      for_vectors(depth, [&, x = left[row]](int64_t k, auto access) TRACEFOLD_INLINE {
        TRACEFOLD_UNROLL for (int c = 0; c < kColumns; ++c) sums[c] =
            hn::MulAdd(access.get(x + k), access.get(columns[c] + k), sums[c]);
      });
      const std::array<float, kColumns> totals = sum_each(sums);
      TRACEFOLD_UNROLL for (int c = 0; c < kColumns; ++c) {
        if (first + c < count) out[row][first + c] = totals[c] + product.start_of(row);
      }
    }
  }
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(times_rows_for);
HWY_EXPORT(times_columns_for);

void multiply_unpacked(const UnpackedProduct& product) {
  if (product.column_stride == 1) return HWY_DYNAMIC_DISPATCH(times_rows_for)(product);
  HWY_DYNAMIC_DISPATCH(times_columns_for)(product);
}

}  // namespace tracefold::kernels
#endif
