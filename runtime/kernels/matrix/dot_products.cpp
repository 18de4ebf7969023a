// A product with very few columns, as of a head that gives one score. They would leave most lanes of a tile idle,
// so here the lanes run along each sum. Panels are one column wide, and a tile is 4 rows by up to 3 columns.
#include <tracefold/runtime/kernels/matrix/micro_kernel.h>
#include <tracefold/runtime/kernels/targets.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/matrix/dot_products.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/vectors-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

constexpr int kDotRows = 4;
constexpr int kDotColumns = 3;

// A tile that is short of rows repeats its last.
template <int kColumns>
HWY_INLINE void add_dots(Vec (&sums)[kColumns][kDotRows], const RowBlock& a, int64_t first_row, int64_t segment,
                         Rows<const float> columns) {
  const float* rows[kDotRows];
  TRACEFOLD_UNROLL for (int r = 0; r < kDotRows; ++r) rows[r] =
      a.find<float>(std::min(first_row + r, a.rows() - 1), segment);
  for_vectors(a.length, [&](int64_t k, auto access) TRACEFOLD_INLINE {
    Vec weights[kColumns];
    TRACEFOLD_UNROLL for (int c = 0; c < kColumns; ++c) weights[c] = access.get(columns[c] + k);
    TRACEFOLD_UNROLL for (int r = 0; r < kDotRows; ++r) {
      const Vec x = access.get(rows[r] + k);
      TRACEFOLD_UNROLL for (int c = 0; c < kColumns; ++c) accumulate(sums[c][r], x, weights[c]);
    }
  });
}

template <int kColumns>
void multiply_columns(const Product& product, int64_t first_column) {
  const RowBlock a = product.left;
  const Rows<const float> columns{product.right.at<float>(first_column), product.right.rows};
  const Rows<float> out = product.out.out.floats().from(0, first_column);
  std::array<float, kColumns> bias{};
  if (product.out.bias != nullptr) std::copy_n(product.out.bias + first_column, kColumns, bias.begin());
  for (int64_t row = 0; row < a.rows(); row += kDotRows) {
    Vec sums[kColumns][kDotRows];
    TRACEFOLD_UNROLL for (int i = 0; i < kColumns * kDotRows; ++i) sums[i / kDotRows][i % kDotRows] = splat(0);
    for (int64_t i = 0; i < std::ssize(a.segments); ++i)
      add_dots(sums, a, row, i, columns.from(0, a.segments[i].panel_row));
    TRACEFOLD_UNROLL for (int c = 0; c < kColumns; ++c) {
      const std::array<float, kDotRows> totals = sum_each(sums[c]);
      TRACEFOLD_UNROLL for (int r = 0; r < kDotRows; ++r) {
        if (row + r < a.rows()) out[row + r][c] = totals[r] + bias[c];
      }
    }
  }
}

void multiply_by_dots(const Product& product) {
  static constexpr std::array kByColumns{multiply_columns<1>, multiply_columns<2>, multiply_columns<kDotColumns>};
  const int64_t columns = product.right.columns;
  for (int64_t first = 0; first < columns; first += kDotColumns)
    kByColumns[std::min<int64_t>(columns - first, kDotColumns) - 1](product, first);
  finish(product.out.epilogue(), product.out.out.floats(), product.left.rows(), columns);
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// Nearly each multiply-add needs a load.
TRACEFOLD_MICRO_KERNEL(dot_products, .panel_width = 1, .last_width_step = 1, .rate = kLanes / 2.0, .error = 1e-6,
                       .multiply = multiply_by_dots)
