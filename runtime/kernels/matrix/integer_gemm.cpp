// The 8-bit matrix product. Panels and prefetching are those of the float product, with four bytes of depth in each
// lane. The sums of a few tiles pass through a small buffer to their requantization, unless that can run in
// registers.
//
// Without VNNI, widening the 16-bit products takes a second multiplication. Two steps may share that one, and since
// they hold twice the weights in registers, their tiles are half as high.
#define TRACEFOLD_WITH_VNNI
#include <tracefold/runtime/kernels/fast_paths.h>
#include <tracefold/runtime/kernels/integer_kernels.h>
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
  const PatchesOf<uint8_t>* a;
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

template <int kRows, int kVectors>
HWY_INLINE void add_panel(Sums (&sums)[kRows][kVectors], Panel& panel, const uint8_t* const* starts) {
  const uint8_t* rows[kRows];
  TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = starts[r];
  const int32_t* weights = panel.weights;
  const char* prefetch = panel.prefetch;
  const int64_t prefetch_step = panel.prefetch_step;
  for (int64_t k : panel.a->segment_offsets) {
    const int64_t end = k + panel.a->segment_length;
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
  }
  panel.prefetch = prefetch;
}

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(Panel& panel, const uint8_t* const* starts, int32_t* out) {
  Sums sums[kRows][kVectors];
  TRACEFOLD_UNROLL for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = hn::Zero(SumTag());
  add_panel(sums, panel, starts);
  TRACEFOLD_UNROLL for (int i = 0; i < kRows * kVectors; ++i)
      store_sums(sums[i / kVectors][i % kVectors], out + (i * kLanes));
}

// By vectors, then rows.
constexpr auto kTiles = []<int... kIndices>(std::integer_sequence<int, kIndices...> /*indices*/) {
  return std::array{multiply_tile<(kIndices % kRowsOfTile) + 1, (kIndices / kRowsOfTile) + 1>...};
}(std::make_integer_sequence<int, kPanelVectors * kRowsOfTile>());

// Whole tiles, one under another, whose requantization is quick.
template <int kVectors>
HWY_NOINLINE void multiply_into_bytes(Panel& panel, std::span<const uint8_t* const> starts,
                                      const Requantization& how, Range columns) {
  const QuickRequantization quick(how);
  const auto lines = [&]<int... kIndices>(std::integer_sequence<int, kIndices...> /*indices*/) TRACEFOLD_INLINE {
    return std::array{quick.line(columns.begin + (kIndices * kLanes))...};
  }(std::make_integer_sequence<int, kVectors>());
  const int32_t* offsets = how.offsets + columns.begin;
  Rows<uint8_t> out = how.out.bytes().from(0, columns.begin);
  Rows<uint8_t> addend = how.addend.bytes().from(0, columns.begin);
  for (; !starts.empty(); starts = starts.subspan(kRowsOfTile)) {
    Sums sums[kRowsOfTile][kVectors];
    TRACEFOLD_UNROLL for (int i = 0; i < kRowsOfTile * kVectors; ++i) sums[i / kVectors][i % kVectors] =
        load_sums(offsets + (i % kVectors * kLanes));
    add_panel(sums, panel, starts.data());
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
int64_t multiply_quickly(Panel& panel, std::span<const uint8_t* const> starts, const Requantization& how,
                         Range columns) {
  if constexpr (kSumsExactly && kPanelVectors == 4) {
    constexpr std::array kByVectors{multiply_into_bytes<1>, multiply_into_bytes<2>, multiply_into_bytes<3>,
                                    multiply_into_bytes<4>};
    if (QuickRequantization::takes(how)) {
      const int64_t rows = std::ssize(starts) / kRowsOfTile * kRowsOfTile;
      kByVectors[ceil_div(columns.size(), kLanes) - 1](panel, starts.first(rows), how, columns);
      return rows;
    }
  }
  return 0;
}

void integer_gemm_for(const PatchesOf<uint8_t>& a, Range rows, const int32_t* panels, int64_t columns,
                      const Requantization& how, bool joins_pairs) {
  constexpr int64_t kCacheLine = 64;
  const uint8_t* starts[kMostGemmRows];
  a.find_starts(rows, starts);
  const int64_t quads = a.segment_length / 4 * std::ssize(a.segment_offsets);
  const int64_t prefetch_step =
      std::min(kCacheLine, ceil_div(kPanelWidth * sizeof(int32_t), ceil_div(rows.size(), kRowsOfTile)));
  constexpr int64_t kBufferRows = 4 * kTileRows;
  static_assert(kBufferRows * kPanelWidth <= kMostTileRows * kMostTileColumns);
  HWY_ALIGN int32_t buffer[kBufferRows * kPanelWidth];
  for (int64_t column = 0; column < columns; column += kPanelWidth) {
    const int64_t width = std::min(kPanelWidth, columns - column);
    const int64_t vectors = ceil_div(width, kLanes);
    const int32_t* weights = panels + (column * quads);
    Panel panel{&a, weights, reinterpret_cast<const char*>(weights + (quads * vectors * kLanes)), prefetch_step,
                joins_pairs};
    const Rows<int32_t> sums{buffer, vectors * kLanes};
    const int64_t done = multiply_quickly(panel, {starts, starts + rows.size()}, how, {column, column + width});
    for (int64_t row = done; row < rows.size(); row += kBufferRows) {
      const int64_t height = std::min(kBufferRows, rows.size() - row);
      for (int64_t i = 0; i < height; i += kRowsOfTile)
        kTiles[((vectors - 1) * kRowsOfTile) + std::min(kRowsOfTile, height - i) - 1](panel, starts + row + i,
                                                                                      sums[i]);
      requantize_tile(sums, how, row, column, height, width);
    }
  }
}

bool sums_exactly_for() { return kSumsExactly; }

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(integer_gemm_for);
HWY_EXPORT(sums_exactly_for);

void gemm(const PatchesOf<uint8_t>& a, Range rows, const int32_t* panels, int64_t columns,
          const Requantization& how, bool joins_pairs) {
  if (joins_pairs) note_taken(FastPath::JoinsPairs);
  if (rows.size() > 0) HWY_DYNAMIC_DISPATCH(integer_gemm_for)(a, rows, panels, columns, how, joins_pairs);
}

bool sums_exactly() { return HWY_DYNAMIC_DISPATCH(sums_exactly_for)(); }

}  // namespace tracefold::kernels
#endif
