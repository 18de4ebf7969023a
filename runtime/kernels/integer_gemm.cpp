// The 8-bit matrix product. Tiles, panels and prefetching are those of the float product, with four bytes of depth
// in each lane. A tile's sums pass through a small buffer to their requantization.
#define TRACEFOLD_WITH_VNNI
#include <tracefold/runtime/kernels/integer_kernels.h>
#include <tracefold/runtime/kernels/targets.h>

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/integer_gemm.cpp"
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
  int64_t prefetch_step;
};

// Left to itself, GCC copies every sum to another register and back at each step.
HWY_INLINE void accumulate(Sums& sums, Sums left, Sums right) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
  asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(left.raw), "v"(right.raw));
#else
  sums = add_products(sums, left, right);
#endif
}

template <int kVectors>
HWY_NOINLINE void multiply_tile(Panel& panel, const uint8_t* const* starts, int32_t* out) {
  Sums sums[kTileRows * kVectors];
  TRACEFOLD_UNROLL for (Sums& sum : sums) sum = hn::Zero(SumTag());
  const uint8_t* rows[kTileRows];
  TRACEFOLD_UNROLL for (int r = 0; r < kTileRows; ++r) rows[r] = starts[r];
  const int32_t* weights = panel.weights;
  const char* prefetch = panel.prefetch;
  const int64_t prefetch_step = panel.prefetch_step;
  for (int64_t k : panel.a->segment_offsets) {
    for (const int64_t end = k + panel.a->segment_length; k < end; k += 4, weights += kVectors * kLanes) {
      __builtin_prefetch(prefetch += prefetch_step, 0, 2);
      Sums right[kVectors];
      TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) right[v] = load_sums(weights + (v * kLanes));
      TRACEFOLD_UNROLL for (int r = 0; r < kTileRows; ++r) {
        int32_t four = 0;
        std::memcpy(&four, rows[r] + k, sizeof(four));
        const Sums left = hn::Set(SumTag(), four);
        TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) accumulate(sums[(r * kVectors) + v], left, right[v]);
      }
    }
  }
  panel.prefetch = prefetch;
  TRACEFOLD_UNROLL for (int i = 0; i < kTileRows * kVectors; ++i) store_sums(sums[i], out + (i * kLanes));
}

// A last tile that lacks rows repeats one.
void integer_gemm_for(const PatchesOf<uint8_t>& a, Range rows, const int32_t* panels, int64_t columns,
                      const Requantization& how) {
  constexpr std::array kTiles{multiply_tile<1>, multiply_tile<2>, multiply_tile<std::min(3, kPanelVectors)>,
                              multiply_tile<kPanelVectors>};
  constexpr int64_t kCacheLine = 64;
  const uint8_t* starts[kMostGemmRows + kTileRows];
  a.find_starts(rows, starts);
  std::fill_n(starts + rows.size(), kTileRows, starts[0]);
  const int64_t quads = a.segment_length / 4 * std::ssize(a.segment_offsets);
  const int64_t prefetch_step =
      std::min(kCacheLine, ceil_div(kPanelWidth * sizeof(int32_t), ceil_div(rows.size(), kTileRows)));
  HWY_ALIGN int32_t sums[kTileRows * kPanelWidth];
  for (int64_t column = 0; column < columns; column += kPanelWidth) {
    const int64_t width = std::min(kPanelWidth, columns - column);
    const int64_t vectors = ceil_div(width, kLanes);
    const int32_t* weights = panels + (column * quads);
    Panel panel{&a, weights, reinterpret_cast<const char*>(weights + (quads * vectors * kLanes)), prefetch_step};
    for (int64_t row = 0; row < rows.size(); row += kTileRows) {
      kTiles[vectors - 1](panel, starts + row, sums);
      requantize_tile({sums, vectors * kLanes}, how, row, column, std::min(kTileRows, rows.size() - row), width);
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
          const Requantization& how) {
  if (rows.size() > 0) HWY_DYNAMIC_DISPATCH(integer_gemm_for)(a, rows, panels, columns, how);
}

bool sums_exactly() { return HWY_DYNAMIC_DISPATCH(sums_exactly_for)(); }

}  // namespace tracefold::kernels
#endif
