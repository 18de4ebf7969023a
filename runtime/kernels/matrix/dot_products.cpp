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

// `find` gives a row of the tile.
template <int kColumns>
HWY_INLINE void add_dots(Vec (&sums)[kColumns][kDotRows], const auto& find, Rows<const float> columns,
                         int64_t length) {
  const float* rows[kDotRows];
  TRACEFOLD_UNROLL for (int r = 0; r < kDotRows; ++r) rows[r] = find(r);
  for_vectors(length, [&](int64_t k, auto access) TRACEFOLD_INLINE {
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
  const auto tile = [&](int64_t row, int64_t height, int64_t segments, const auto& find) TRACEFOLD_INLINE {
    Vec sums[kColumns][kDotRows];
    TRACEFOLD_UNROLL for (int i = 0; i < kColumns * kDotRows; ++i) sums[i / kDotRows][i % kDotRows] = splat(0);
    // One that is short of rows repeats its last.
    for (int64_t i = 0; i < segments; ++i)
      add_dots(
          sums, [&](int64_t r) TRACEFOLD_INLINE { return find(row + std::min(r, height - 1), i); },
          columns.from(0, a.segments[i].panel_row), a.length);
    TRACEFOLD_UNROLL for (int c = 0; c < kColumns; ++c) {
      const std::array<float, kDotRows> totals = sum_each(sums[c]);
      TRACEFOLD_UNROLL for (int r = 0; r < kDotRows; ++r) {
        if (r < height) out[row + r][c] = totals[r] + bias[c];
      }
    }
  };
  int64_t row = 0;
  // With short sums, to find the rows of a matrix as those of a window would take most of the time.
  for (const bool is_matrix = a.segments.size() == 1 && a.clear == nullptr; is_matrix && row + kDotRows <= a.rows();
       row += kDotRows)
    tile(row, kDotRows, 1, [&](int64_t at, int64_t /*segment*/) TRACEFOLD_INLINE {
      return static_cast<const float*>(a.starts[at]) + a.offset(0);
    });
  for (; row < a.rows(); row += kDotRows)
    tile(row, std::min<int64_t>(kDotRows, a.rows() - row), std::ssize(a.segments),
         [&](int64_t at, int64_t segment) TRACEFOLD_INLINE { return a.find<float>(at, segment); });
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
