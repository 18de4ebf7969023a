// Depthwise convolution and pools on bytes, channels last. As with floats, a block is 7 neighbouring output pixels,
// whose inputs are found through a table. Here padding is not zero, so rows outside the image are summed too.
#define TRACEFOLD_WITH_VNNI
#include <tracefold/runtime/kernels/convolution/integer_windows.h>

#include <tracefold/runtime/kernels/targets.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/convolution/integer_windows.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/bytes-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

constexpr int kPixels = 7;

// With VNNI, a lane takes the bytes of four rows at once. Without it floats are faster, and their sums are exact
// too for up to 518 taps.
constexpr int kRowsOfLane = kSumsExactly ? 4 : 1;
using Terms = std::conditional_t<kSumsExactly, Sums, Vec>;

template <class To = Terms>
HWY_INLINE To converted(auto x) {
  if constexpr (std::is_same_v<To, decltype(x)>) {
    return x;
  } else if constexpr (std::is_same_v<To, Vec>) {
    return to_floats(x);
  } else {
    return hn::ConvertInRangeTo(hn::DFromV<To>(), x);
  }
}

[[maybe_unused]] HWY_INLINE Sums add_product(Sums sums, Sums x, Sums weight) {
  return add_products(sums, x, weight);
}
[[maybe_unused]] HWY_INLINE Vec add_product(Vec sums, Vec x, Vec weight) { return hn::MulAdd(x, weight, sums); }

// A vector of channels from each of these rows, which `row` gives by number. Each lane gets one channel's bytes.
template <int kRows>
HWY_INLINE Sums load_rows(const auto& row) {
  if constexpr (kRows == 1) {
    return widen(row(0));
  } else {
    const hn::Repartition<uint8_t, Tag> bytes;
    const auto two_rows = [&](int first) TRACEFOLD_INLINE {
      const hn::Twice<ByteTag> half;
      if (first >= kRows) return hn::Zero(half);
      const auto low = hn::LoadU(ByteTag(), row(first));
      return first + 1 < kRows ? hn::Combine(half, hn::LoadU(ByteTag(), row(first + 1)), low)
                               : hn::ZeroExtendVector(half, low);
    };
    HWY_ALIGN static constexpr auto kOrder = [] {
      std::array<uint8_t, 4 * kLanes> order{};
      for (size_t i = 0; i < order.size(); ++i) order[i] = (i % 4 * kLanes) + (i / 4);
      return order;
    }();
    return hn::BitCast(SumTag(), hn::TableLookupLanes(hn::Combine(bytes, two_rows(2), two_rows(0)),
                                                      hn::SetTableIndices(bytes, kOrder.data())));
  }
}

// Where a block reads. Output pixel p meets entry `p * kStride + t` of a run with its tap t.
struct Table {
  const uint8_t* const* entries;  // [row of taps][run of taps][column]
  int64_t rows;
  int64_t runs;
  int64_t shift;  // To add to each.
};

template <int kTaps, int kStride>
HWY_NOINLINE void sum_block(const Table table, const int32_t* taps, Range channels, Rows<int32_t> out) {
  constexpr int kColumns = ((kPixels - 1) * kStride) + kTaps;
  const int64_t runs = kTaps > 1 ? 1 : table.runs;
  taps += channels.begin * ceil_div(table.rows, kRowsOfLane) * runs * kTaps;
  for (int64_t channel = channels.begin; channel < channels.end; channel += kLanes) {
    Terms sums[kPixels];
    TRACEFOLD_UNROLL for (Terms& sum : sums) sum = hn::Zero(hn::DFromV<Terms>());
    const auto add_rows = [&]<int kRows>(Rows<const uint8_t* const> rows) TRACEFOLD_INLINE {
      for (int64_t run = 0; run < runs; ++run, rows.data += kColumns, taps += kTaps * kLanes) {
        Terms weights[kTaps];
        TRACEFOLD_UNROLL for (int tap = 0; tap < kTaps; ++tap) weights[tap] =
            converted(load_sums(taps + (tap * kLanes)));
        TRACEFOLD_UNROLL for (int column = 0; column < kColumns; ++column) {
          const Terms x = converted(load_rows<std::min(kRows, kRowsOfLane)>(
              [&](int row) TRACEFOLD_INLINE { return rows[row][column] + (table.shift + channel); }));
          TRACEFOLD_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
            const int tap = column - (pixel * kStride);
            if (tap >= 0 && tap < kTaps) sums[pixel] = add_product(sums[pixel], x, weights[tap]);
          }
        }
      }
    };
    Rows<const uint8_t* const> rows{table.entries, runs * kColumns};
    int64_t left = table.rows;
    for (; left >= kRowsOfLane; left -= kRowsOfLane, rows.data = rows[kRowsOfLane])
      add_rows.template operator()<kRowsOfLane>(rows);
    if constexpr (kRowsOfLane > 1) {
      if (left == 3) add_rows.template operator()<3>(rows);
      if (left == 2) add_rows.template operator()<2>(rows);
      if (left == 1) add_rows.template operator()<1>(rows);
    }
    TRACEFOLD_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel)
        store_sums(converted<Sums>(sums[pixel]), out[pixel] + channel - channels.begin);
  }
}

// For the block whose first output is at `y` and `x`.
template <int kTaps, int kStride>
HWY_INLINE void fill_table(const ImageOf<uint8_t>& in, const Window& window, const uint8_t* padding, int64_t y,
                           int64_t x, const uint8_t** entry) {
  constexpr int kColumns = ((kPixels - 1) * kStride) + kTaps;
  const int64_t step = kTaps > 1 ? 1 : window.x.stride;
  for (int64_t i = 0; i < window.y.taps; ++i) {
    const int64_t source_y = window.y.first(y) + (i * window.y.dilation);
    const int64_t width = source_y >= 0 && source_y < in.height ? in.width : 0;
    for (int64_t j = 0; j < window.x.taps / kTaps; ++j) {
      TRACEFOLD_UNROLL for (int column = 0; column < kColumns; ++column) {
        const int64_t source_x = window.x.first(x) + (j * window.x.dilation) + (column * step);
        *entry++ = source_x >= 0 && source_x < width
                       ? in.data + (((source_y * in.width) + source_x) * in.pixel_stride)
                       : padding;
      }
    }
  }
}

// With `kTaps` of 1 the window is any other, and each of its taps is a run. Away from the borders, one table serves
// a whole row.
template <int kTaps, int kStride>
void convolve(const ImageOf<uint8_t>& in, const Window& window, const int32_t* taps, const uint8_t* padding,
              const Output& how, int64_t out_width, Range rows) {
  const uint8_t* entries[kMostWindowTaps * kPixels];
  HWY_ALIGN int32_t sums[kPixels * kMostTileColumns];
  Table table{entries, window.y.taps, window.x.taps / kTaps, 0};
  for (int64_t y = rows.begin; y < rows.end; ++y) {
    const bool is_inside = window.y.stays_inside({y, y + 1}, in.height);
    for (int64_t x = 0; x < out_width; x += kPixels) {
      const bool moves_table = is_inside && window.x.stays_inside({x - kPixels, x + kPixels}, in.width);
      table.shift = moves_table ? table.shift + (kPixels * window.x.stride * in.pixel_stride) : 0;
      if (!moves_table) fill_table<kTaps, kStride>(in, window, padding, y, x, entries);
      for (int64_t channel = 0; channel < in.channels; channel += kMostTileColumns) {
        const Range channels{channel, std::min(channel + kMostTileColumns, in.channels)};
        const Rows<int32_t> tile{sums, round_up(channels.size(), kLanes)};
        sum_block<kTaps, kStride>(table, taps, channels, tile);
        requantize_tile(tile, how, (y * out_width) + x, channel, std::min<int64_t>(kPixels, out_width - x),
                        channels.size());
      }
    }
  }
}

void integer_depthwise_for(const ImageOf<uint8_t>& in, const Window& window, const int32_t* taps,
                           const uint8_t* padding, const Output& how, int64_t out_width, Range rows) {
  const auto is = [&](int64_t count, int64_t stride) {
    return window.x.taps == count && window.x.stride == stride && window.x.dilation == 1;
  };
  auto* variant = convolve<1, 1>;
  if (is(3, 1)) variant = convolve<3, 1>;
  if (is(3, 2)) variant = convolve<3, 2>;
  if (is(5, 1)) variant = convolve<5, 1>;
  variant(in, window, taps, padding, how, out_width, rows);
}

void max_pool_for(const ImageOf<uint8_t>& in, const Window& window, const ImageOf<uint8_t>& out, Range rows) {
  const hn::ScalableTag<uint8_t> bytes;
  for (int64_t y = rows.begin; y < rows.end; ++y) {
    const Range down = window.y.taps_inside(y, in.height);
    for (int64_t x = 0; x < out.width; ++x) {
      const Range across = window.x.taps_inside(x, in.width);
      for (int64_t channel = 0; channel < in.channels; channel += 4 * kLanes) {
        auto largest = hn::Zero(bytes);
        for (int64_t i = down.begin; i < down.end; ++i) {
          const int64_t first = ((window.y.first(y) + (i * window.y.dilation)) * in.width) + window.x.first(x);
          for (int64_t j = across.begin; j < across.end; ++j) {
            largest = hn::Max(
                largest,
                hn::LoadU(bytes, in.data + ((first + (j * window.x.dilation)) * in.pixel_stride) + channel));
          }
        }
        hn::StoreN(largest, bytes, out.data + (((y * out.width) + x) * out.pixel_stride) + channel,
                   in.channels - channel);
      }
    }
  }
}

void column_sums_for(Rows<const uint8_t> x, int32_t* sums, int64_t rows, int64_t columns) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    Sums sum = hn::Zero(SumTag());
    for (int64_t row = 0; row < rows; ++row) sum = hn::Add(sum, widen(x[row] + column));
    store_sums(sum, sums + column);
  }
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(integer_depthwise_for);
HWY_EXPORT(max_pool_for);
HWY_EXPORT(column_sums_for);

void depthwise(const ImageOf<uint8_t>& in, const Window& window, const int32_t* taps, const uint8_t* padding,
               const Output& how, int64_t out_width, Range rows) {
  HWY_DYNAMIC_DISPATCH(integer_depthwise_for)(in, window, taps, padding, how, out_width, rows);
}

void max_pool(const ImageOf<uint8_t>& in, const Window& window, const ImageOf<uint8_t>& out, Range rows) {
  HWY_DYNAMIC_DISPATCH(max_pool_for)(in, window, out, rows);
}

void column_sums(Rows<const uint8_t> x, int32_t* sums, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(column_sums_for)(x, sums, rows, columns);
}

}  // namespace tracefold::kernels
#endif
