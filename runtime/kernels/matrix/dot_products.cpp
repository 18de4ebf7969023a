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

// `for_parts` calls a body for each vector of a row, with its weights.
template <int kColumns>
HWY_INLINE void multiply_rows(const Product& product, int64_t first_column, const auto& for_parts) {
  const std::span<const void* const> starts = product.left.starts;
  const int64_t offset = product.left.offset(0);
  const Rows<float> out = product.out.out.floats().from(0, first_column);
  std::array<float, kColumns> bias{};
  if (product.out.bias != nullptr) std::copy_n(product.out.bias + first_column, kColumns, bias.begin());
  // One that is short of rows repeats its last.
  const auto tile = [&](int64_t first, int64_t height) TRACEFOLD_INLINE {
    const float* rows[kDotRows];
    TRACEFOLD_UNROLL for (int64_t r = 0; r < kDotRows; ++r) rows[r] =
        static_cast<const float*>(starts[first + std::min(r, height - 1)]) + offset;
    Vec sums[kColumns][kDotRows];
    TRACEFOLD_UNROLL for (int i = 0; i < kColumns * kDotRows; ++i) sums[i / kDotRows][i % kDotRows] = splat(0);
    for_parts([&](int64_t k, auto access, const Vec(&weights)[kColumns]) TRACEFOLD_INLINE {
      TRACEFOLD_UNROLL for (int r = 0; r < kDotRows; ++r) {
        const Vec x = access.get(rows[r] + k);
        TRACEFOLD_UNROLL for (int c = 0; c < kColumns; ++c) accumulate(sums[c][r], x, weights[c]);
      }
    });
    TRACEFOLD_UNROLL for (int c = 0; c < kColumns; ++c) {
      std::array<float, kDotRows> totals = sum_each(sums[c]);
      for (float& total : totals) total += bias[c];
      if (out.stride == 1 && height == kDotRows) {
        std::memcpy(out[first], totals.data(), sizeof(totals));
      } else {
        for (int64_t r = 0; r < height; ++r) out[first + r][c] = totals[r];
      }
    }
  };
  int64_t row = 0;
  for (; row + kDotRows <= std::ssize(starts); row += kDotRows) tile(row, kDotRows);
  if (row < std::ssize(starts)) tile(row, std::ssize(starts) - row);
}

// Weights that fit in a vector are loaded once.
template <int kColumns>
void multiply_columns(const Product& product, int64_t first_column) {
  const int64_t length = product.left.length;
  const Rows<const float> columns{product.right.at<float>(first_column), product.right.rows};
  Vec weights[kColumns];
  const auto load_weights = [&](int64_t k, auto access) TRACEFOLD_INLINE {
    TRACEFOLD_UNROLL for (int c = 0; c < kColumns; ++c) weights[c] = access.get(columns[c] + k);
  };
  if (const Part all{static_cast<size_t>(length)}; length < kLanes) {
    load_weights(0, all);
    return multiply_rows<kColumns>(product, first_column,
                                   [&](const auto& body) TRACEFOLD_INLINE { body(0, all, weights); });
  }
  multiply_rows<kColumns>(product, first_column, [&](const auto& body) TRACEFOLD_INLINE {
    for_vectors(length, [&](int64_t k, auto access) TRACEFOLD_INLINE {
      load_weights(k, access);
      body(k, access, weights);
    });
  });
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
TRACEFOLD_MICRO_KERNEL(dot_products, .is_for_few_columns = true, .panel_width = 1, .last_width_step = 1,
                       .rate = kLanes / 2.0, .error = 1e-6, .multiply = multiply_by_dots)
