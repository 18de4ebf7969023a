// Copies between layouts. A transposition of few columns or rows, as of an image's colours or in a channel shuffle,
// shuffles whole vectors. Any other goes by patches of 4 rows by a vector, in strips that keep both sides in
// cache.
#include <tracefold/runtime/kernels/kernels.h>
#include <tracefold/runtime/kernels/targets.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/copy.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/vectors-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kStrip = 16;
constexpr int64_t kFloatsAhead = 512;

// A long row, as of a decoder's cache, may come from memory and go there.
HWY_INLINE void copy_long_row(const float* from, float* to, int64_t columns) {
  for_overlapping_vectors(columns, [&](int64_t i, auto access) TRACEFOLD_INLINE {
    __builtin_prefetch(from + i + kFloatsAhead);
    __builtin_prefetch(to + i + kFloatsAhead, 1);
    access.put(access.get(from + i), to + i);
  });
}

void copy_rows(Rows<const float> from, Rows<float> to, int64_t rows, int64_t columns) {
  if (columns >= 4 * kFloatsAhead) {
    for (int64_t row = 0; row < rows; ++row) copy_long_row(from[row], to[row], columns);
    return;
  }
  for (int64_t row = 0; row < rows; ++row) {
    for_overlapping_vectors(columns, [&](int64_t i, auto access)
                                         TRACEFOLD_INLINE { access.put(access.get(from[row] + i), to[row] + i); });
  }
}

void fill_rows(Rows<const float> from, Rows<float> to, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const Vec value = splat(*from[row]);
    for_overlapping_vectors(columns,
                            [&](int64_t i, auto access) TRACEFOLD_INLINE { access.put(value, to[row] + i); });
  }
}

// There are at least a vector's worth of rows.
template <int kColumns>
void interleave(Rows<const float> columns, float* to, int64_t rows) {
  for (int64_t next = 0; next < rows; next += kLanes) {
    const int64_t row = std::min(next, rows - kLanes);
    const auto column = [&](int index) TRACEFOLD_INLINE { return load(columns[index] + row); };
    if constexpr (kColumns == 2) hn::StoreInterleaved2(column(0), column(1), Tag(), to + (2 * row));
    if constexpr (kColumns == 3) hn::StoreInterleaved3(column(0), column(1), column(2), Tag(), to + (3 * row));
  }
}

// There are at least a vector's worth of columns.
template <int kRows>
void deinterleave(const float* from, Rows<float> to, int64_t columns) {
  for_overlapping_vectors(columns, [&](int64_t column, auto access) TRACEFOLD_INLINE {
    Vec rows[kRows];
    if constexpr (kRows == 2) hn::LoadInterleaved2(Tag(), from + (2 * column), rows[0], rows[1]);
    if constexpr (kRows == 3) hn::LoadInterleaved3(Tag(), from + (3 * column), rows[0], rows[1], rows[2]);
    TRACEFOLD_UNROLL for (int row = 0; row < kRows; ++row) access.put(rows[row], to[row] + column);
  });
}

// Four floats from each of every fourth row, side by side.
template <class D>
HWY_INLINE hn::Vec<D> load_quads(D d, Rows<const float> from) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, from.data);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_quads(half, from.from(hn::MaxLanes(half))), load_quads(half, from));
  }
}

// Writes four rows of one vector.
HWY_INLINE void transpose_patch(auto d, Rows<const float> from, Rows<float> to) {
  const auto low = [&](auto a, auto b) TRACEFOLD_INLINE { return hn::InterleaveLower(d, a, b); };
  const auto high = [&](auto a, auto b) TRACEFOLD_INLINE { return hn::InterleaveUpper(d, a, b); };
  const std::array rows{load_quads(d, from), load_quads(d, from.from(1)), load_quads(d, from.from(2)),
                        load_quads(d, from.from(3))};
  hn::StoreU(low(low(rows[0], rows[2]), low(rows[1], rows[3])), d, to[0]);
  hn::StoreU(high(low(rows[0], rows[2]), low(rows[1], rows[3])), d, to[1]);
  hn::StoreU(low(high(rows[0], rows[2]), high(rows[1], rows[3])), d, to[2]);
  hn::StoreU(high(high(rows[0], rows[2]), high(rows[1], rows[3])), d, to[3]);
}

// There are at least 4 rows and 4 columns. The last patches overlap those before them.
template <int64_t kWidth = kLanes>
void transpose(Rows<const float> from, Rows<float> to, int64_t rows, int64_t columns) {
  if constexpr (kWidth > 4) {
    if (columns < kWidth) return transpose<kWidth / 2>(from, to, rows, columns);
  }
  for (int64_t strip = 0; strip < columns; strip += kStrip) {
    for (int64_t next_row = 0; next_row < rows; next_row += 4) {
      for (int64_t next_column = strip; next_column < std::min(strip + kStrip, columns); next_column += kWidth) {
        const int64_t row = std::min(next_row, rows - 4);
        const int64_t column = std::min(next_column, columns - kWidth);
        transpose_patch(hn::FixedTag<float, kWidth>(), from.from(column, row), to.from(row, column));
      }
    }
  }
}

void copy_for(Rows<const float> from, int64_t from_column_stride, Rows<float> to, int64_t rows, int64_t columns) {
  if (from_column_stride == 1) return copy_rows(from, to, rows, columns);
  if (from_column_stride == 0) return fill_rows(from, to, rows, columns);
  if (from.stride == 1) {
    const Rows<const float> by_column{from.data, from_column_stride};
    if (to.stride == columns && rows >= kLanes && columns == 2) return interleave<2>(by_column, to.data, rows);
    if (to.stride == columns && rows >= kLanes && columns == 3) return interleave<3>(by_column, to.data, rows);
    if (from_column_stride == rows && columns >= kLanes && rows == 2)
      return deinterleave<2>(from.data, to, columns);
    if (from_column_stride == rows && columns >= kLanes && rows == 3)
      return deinterleave<3>(from.data, to, columns);
    if (rows >= 4 && columns >= 4) return transpose(by_column, to, rows, columns);
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) to[row][column] = from[row][column * from_column_stride];
  }
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(copy_for);

void copy(Rows<const float> from, int64_t from_column_stride, Rows<float> to, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(copy_for)(from, from_column_stride, to, rows, columns);
}

}  // namespace tracefold::kernels
#endif
