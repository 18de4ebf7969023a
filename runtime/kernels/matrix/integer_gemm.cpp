// The 8-bit matrix product. Panels and prefetching are those of the float product, with four bytes of depth in each
// lane. The sums of a few tiles pass through a small buffer to their requantization, unless that can run in
// registers. A segment is read in whole lanes, and its weights are filled up with zeros.
//
// Without VNNI, widening the 16-bit products takes a second multiplication. Two steps may share that one, and since
// they hold twice the weights in registers, their tiles are half as high.
#define TRACEFOLD_WITH_VNNI
#include <tracefold/runtime/kernels/fast_paths.h>
#include <tracefold/runtime/kernels/matrix/micro_kernel.h>
#include <tracefold/runtime/kernels/targets.h>

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/matrix/integer_gemm.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/bytes-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

struct Panel {
  RowBlock a;
  const int32_t* weights;
  const char* prefetch;
  int64_t prefetch_step;  // For each step.
  bool joins_pairs;
};

constexpr int64_t kRowsOfTile = kSumsExactly ? kTileRows : kTileRows / 2;

// Left to itself, GCC copies every sum to another register and back at each step.
template <int kSteps>
HWY_INLINE void accumulate(Sums& sums, const Sums (&left)[kSteps], const Sums (&right)[kSteps]) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
  asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(left[0].raw), "v"(right[0].raw));
#else
  if constexpr (kSteps == 1) {
    sums = add_products(sums, left[0], right[0]);
  } else {
    add_pairs(sums, hn::Add(pairs_of_products(left[0], right[0]), pairs_of_products(left[1], right[1])),
              hn::Set(PairTag(), 1));
  }
#endif
}

template <int kSteps, int kRows, int kVectors>
HWY_INLINE void add_steps(Sums (&sums)[kRows][kVectors], const uint8_t* const (&rows)[kRows], int64_t& k,
                          const int32_t*& weights) {
  Sums right[kVectors][kSteps];
  TRACEFOLD_UNROLL for (int i = 0; i < kSteps * kVectors; ++i, weights += kLanes)
      right[i % kVectors][i / kVectors] = load_sums(weights);
  TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) {
    Sums left[kSteps];
    TRACEFOLD_UNROLL for (int64_t step = 0; step < kSteps; ++step) {
      int32_t four = 0;
      std::memcpy(&four, rows[r] + k + (4 * step), sizeof(four));
      left[step] = hn::Set(SumTag(), four);
    }
    TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) accumulate(sums[r][v], left, right[v]);
  }
  k += int64_t{4} * kSteps;
}

// From `k` on, in each of the rows.
template <int kRows, int kVectors>
HWY_INLINE void add_segment(Sums (&sums)[kRows][kVectors], Panel& panel, const uint8_t* const (&rows)[kRows],
                            int64_t k, int64_t panel_row) {
  const int32_t* weights = panel.weights + (panel_row * kVectors * kLanes);
  const char* prefetch = panel.prefetch;
  const int64_t prefetch_step = panel.prefetch_step;
  const int64_t end = k + panel.a.length;
  if constexpr (!kSumsExactly) {
    for (const int64_t last = panel.joins_pairs ? end - 4 : k; k < last;) {
      __builtin_prefetch(prefetch += 2 * prefetch_step, 0, 2);
      add_steps<2>(sums, rows, k, weights);
    }
  }
  while (k < end) {
    __builtin_prefetch(prefetch += prefetch_step, 0, 2);
    add_steps<1>(sums, rows, k, weights);
  }
  panel.prefetch = prefetch;
}

template <int kRows, int kVectors>
HWY_INLINE void add_panel(Sums (&sums)[kRows][kVectors], Panel& panel, int64_t first_row) {
  const RowBlock& a = panel.a;
  const uint8_t* rows[kRows];
  if (HWY_LIKELY(a.clear == nullptr || a.clear[first_row] >= kRows)) {
    TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = static_cast<const uint8_t*>(a.starts[first_row + r]);
    for (const auto [offset, panel_row] : a.segments) add_segment(sums, panel, rows, a.shift + offset, panel_row);
    return;
  }
  for (int64_t segment = 0; segment < std::ssize(a.segments); ++segment) {
    TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = a.find<uint8_t>(first_row + r, segment);
    add_segment(sums, panel, rows, 0, a.segments[segment].panel_row);
  }
}

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(Panel& panel, int64_t first_row, int32_t* out) {
  Sums sums[kRows][kVectors];
  TRACEFOLD_UNROLL for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = hn::Zero(SumTag());
  add_panel(sums, panel, first_row);
  TRACEFOLD_UNROLL for (int i = 0; i < kRows * kVectors; ++i)
      store_sums(sums[i / kVectors][i % kVectors], out + (i * kLanes));
}

// By vectors, then rows.
constexpr auto kTiles = []<int... kIndices>(std::integer_sequence<int, kIndices...> /*indices*/) {
  return std::array{multiply_tile<(kIndices % kRowsOfTile) + 1, (kIndices / kRowsOfTile) + 1>...};
}(std::make_integer_sequence<int, kPanelVectors * kRowsOfTile>());

// Whole tiles, one under another, whose requantization is quick.
template <int kVectors>
HWY_NOINLINE void multiply_into_bytes(Panel& panel, int64_t rows, const Output& how, Range columns) {
  const QuickRequantization quick(how);
  const auto lines = [&]<int... kIndices>(std::integer_sequence<int, kIndices...> /*indices*/) TRACEFOLD_INLINE {
    return std::array{quick.line(columns.begin + (kIndices * kLanes))...};
  }(std::make_integer_sequence<int, kVectors>());
  const int32_t* offsets = how.offsets + columns.begin;
  Rows<uint8_t> out = how.out.bytes().from(0, columns.begin);
  Rows<uint8_t> addend = how.addend.bytes().from(0, columns.begin);
  for (int64_t first_row = 0; first_row < rows; first_row += kRowsOfTile) {
    Sums sums[kRowsOfTile][kVectors];
    TRACEFOLD_UNROLL for (int i = 0; i < kRowsOfTile * kVectors; ++i) sums[i / kVectors][i % kVectors] =
        load_sums(offsets + (i % kVectors * kLanes));
    add_panel(sums, panel, first_row);
    const auto finish_rows = [&](auto has_addend) TRACEFOLD_INLINE {
      TRACEFOLD_UNROLL for (const auto& row : sums) {
        const auto bytes = narrow_together<kVectors>([&](int v) TRACEFOLD_INLINE {
          return quick.finish<has_addend>(row[v], lines[v], addend.data, v * kLanes);
        });
        hn::StoreN(bytes, hn::DFromV<decltype(bytes)>(), std::exchange(out.data, out[1]), columns.size());
        if constexpr (has_addend) addend.data = addend[1];
      }
    };
    addend.data != nullptr ? finish_rows(std::true_type()) : finish_rows(std::false_type());
  }
}

// Returns how many rows it has done. Without VNNI, storing a part of a vector of bytes is slow.
int64_t multiply_quickly(Panel& panel, const Output& how, Range columns) {
  if constexpr (kSumsExactly && kPanelVectors == 4) {
    constexpr std::array kByVectors{multiply_into_bytes<1>, multiply_into_bytes<2>, multiply_into_bytes<3>,
                                    multiply_into_bytes<4>};
    if (QuickRequantization::takes(how)) {
      const int64_t rows = panel.a.rows() / kRowsOfTile * kRowsOfTile;
      kByVectors[ceil_div(columns.size(), kLanes) - 1](panel, rows, how, columns);
      return rows;
    }
  }
  return 0;
}

template <bool kJoinsPairs>
void multiply_bytes(const Product& product) {
  const auto& [a, right, how, scratch, upcoming] = product;
  if (kJoinsPairs) note_taken(FastPath::JoinsPairs);
  const int64_t prefetch_step =
      std::min(kCacheLine, ceil_div(kPanelWidth * sizeof(int32_t), ceil_div(a.rows(), kRowsOfTile)));
  constexpr int64_t kBufferRows = 4 * kTileRows;
  static_assert(kBufferRows * kPanelWidth <= kMostTileRows * kMostTileColumns);
  HWY_ALIGN int32_t buffer[kBufferRows * kPanelWidth];
  for (int64_t column = 0; column < right.columns; column += kPanelWidth) {
    const int64_t width = std::min(kPanelWidth, right.columns - column);
    const int64_t vectors = ceil_div(width, kLanes);
    const auto* weights = right.at<int32_t>(column);
    Panel panel{a, weights, reinterpret_cast<const char*>(weights + (right.rows * vectors * kLanes)), prefetch_step,
                kJoinsPairs};
    const Rows<int32_t> sums{buffer, vectors * kLanes};
    for (int64_t row = multiply_quickly(panel, how, {column, column + width}); row < a.rows(); row += kBufferRows) {
      const int64_t height = std::min(kBufferRows, a.rows() - row);
      for (int64_t i = 0; i < height; i += kRowsOfTile)
        kTiles[((vectors - 1) * kRowsOfTile) + std::min(kRowsOfTile, height - i) - 1](panel, row + i, sums[i]);
      requantize_tile(sums, how, row, column, height, width);
    }
  }
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

TRACEFOLD_MICRO_KERNEL(bytes, .input = Format::U8, .weight = Format::I8, .arithmetic = "int8",
                       .terms_in_16_bits = kSumsExactly ? 0 : 2, .panel_width = kPanelWidth,
                       .last_width_step = kLanes, .row_step = kTileRows, .least_block_rows = 11 * kTileRows,
                       .input_bytes = 1, .depth_of_lane = 4, .rate = (kSumsExactly ? 4 : 1.3) * kLanes,
                       .multiply = multiply_bytes<false>)
#if HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3_DL
TRACEFOLD_MICRO_KERNEL(bytes_in_joined_pairs, .input = Format::U8, .weight = Format::I8, .arithmetic = "int8",
                       .terms_in_16_bits = 4, .panel_width = kPanelWidth, .last_width_step = kLanes,
                       .row_step = kTileRows, .least_block_rows = 11 * kTileRows, .input_bytes = 1,
                       .depth_of_lane = 4, .rate = 1.6 * kLanes, .multiply = multiply_bytes<true>)
#endif
