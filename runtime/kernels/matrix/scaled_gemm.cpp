// The product of floats as scaled 16-bit integers; see scaled_pairs.h. Tiles and prefetching are those of the float
// product, with a pair of integers in each float's place. All tiles pass over one block of a panel, and each adds
// its sums, times their two scales, to the result.
#include <tracefold/runtime/kernels/matrix/micro_kernel.h>
#include <tracefold/runtime/kernels/matrix/scaled_pairs.h>
#include <tracefold/runtime/kernels/targets.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/matrix/scaled_gemm.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/bytes-inl.h>
#include <tracefold/runtime/kernels/matrix/tiles-inl.h>

// Arm widens its products of 16 bits one by one, which is no faster than floats.
#if HWY_ARCH_X86

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

// The vectors hold integers. Highway has no target for VNNI alone, at either width. Without it, all products of a
// row come before their sums, which on Zen 3 is 5% faster than taking turns.
template <bool kUsesVnni, int kVectors>
HWY_INLINE void add_pairs(Vec (&sums)[kVectors], Vec left, const Vec (&right)[kVectors]) {
#if HWY_TARGET <= HWY_AVX2
  if constexpr (kUsesVnni && HWY_TARGET == HWY_AVX2) {
    TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) asm volatile(
        "%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums[v].raw) : "x"(left.raw), "x"(right[v].raw));
  } else if constexpr (kUsesVnni) {
    TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) asm volatile(
        "vpdpwssd %2, %1, %0" : "+v"(sums[v].raw) : "v"(left.raw), "v"(right[v].raw));
  } else {
    Vec products[kVectors];
    TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) asm volatile(
        "vpmaddwd %2, %1, %0" : "=v"(products[v].raw) : "v"(left.raw), "v"(right[v].raw));
    TRACEFOLD_UNROLL for (int v = 0; v < kVectors;
                          ++v) asm volatile("vpaddd %1, %0, %0" : "+v"(sums[v].raw) : "v"(products[v].raw));
  }
#else
  TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) {
    const Sums products =
        hn::WidenMulPairwiseAdd(SumTag(), hn::BitCast(PairTag(), left), hn::BitCast(PairTag(), right[v]));
    sums[v] = hn::BitCast(Tag(), hn::Add(hn::BitCast(SumTag(), sums[v]), products));
  }
#endif
}

template <bool kUsesVnni>
struct PairSteps {
  template <int kRows, int kVectors>
  HWY_INLINE static void add(Vec (&sums)[kRows][kVectors], const auto& left, const float* right) {
    Vec vectors[kVectors];
    TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) vectors[v] = load(right + (v * kLanes));
    TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) add_pairs<kUsesVnni>(sums[r], splat(*left(r)), vectors);
  }
};

// Turns the sums into floats, and adds what `before(row, vector)` gives.
template <int kRows, int kVectors>
HWY_INLINE void scale_tile(Vec (&sums)[kRows][kVectors], Rows<const float> rows, const float* column_scales,
                           const auto& before) {
  TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) {
    const Vec row_scale = splat(rows[r][rows.stride - 1]);
    TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vec sum = hn::Mul(to_floats(hn::BitCast(SumTag(), sums[r][v])), load(column_scales + (v * kLanes)));
      sums[r][v] = hn::MulAdd(sum, row_scale, before(r, v));
    }
  }
}

// As in a convolution's padding, or under a mask.
template <int kRows>
HWY_INLINE bool are_all_zeros(Rows<const float> rows) {
  for (int r = 0; r < kRows; ++r) {
    if (rows[r][rows.stride - 1] != 0) return false;
  }
  return true;
}

// `count` tiles, one under another.
template <bool kUsesVnni, int kRows, int kVectors>
HWY_NOINLINE void multiply_scaled_tiles(Slice& slice, const float* block, Rows<const float> rows, int64_t count,
                                        Rows<const float> addend, Rows<float> out) {
  const auto finish = [&](Vec(&sums)[kRows][kVectors], auto last) TRACEFOLD_INLINE {
    if (slice.is_first) {
      scale_tile(sums, rows, block,
                 [&](int /*r*/, int v) TRACEFOLD_INLINE { return load(slice.bias + (v * kLanes)); });
    } else {
      scale_tile(sums, rows, block, [&](int r, int v) TRACEFOLD_INLINE {
        return v + 1 < kVectors ? load(out[r] + (v * kLanes)) : last.get(out[r] + (v * kLanes));
      });
    }
    finish_tile(sums, slice.epilogue->last, addend, out, last);
  };
  for (; count > 0; --count, rows.data = rows[kRows], addend = addend.from(kRows), out.data = out[kRows]) {
    Vec sums[kRows][kVectors];
    const void* starts[kRows];
    TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) {
      starts[r] = rows[r];
      TRACEFOLD_UNROLL for (Vec& sum : sums[r]) sum = splat(0);
    }
    prefetch_tile<kRows, kVectors>(out);
    if (addend.data != nullptr) prefetch_tile<kRows, kVectors>(addend);
    if (!are_all_zeros<kRows>(rows))
      add_segment<PairSteps<kUsesVnni>>(sums, slice, {0, block + (kVectors * kLanes)}, starts);
    asm volatile(""
                 : "+r"(out.data), "+r"(rows.data));  // Or GCC finds all places before the sums, and spills them.
    slice.columns == kVectors* kLanes ? finish(sums, Whole())
                                      : finish(sums, Part{static_cast<size_t>(slice.columns) % kLanes});
  }
}

template <bool kUsesVnni>
void multiply_scaled(const Product& product) {
  // By vectors, then rows.
  static constexpr auto kScaledTiles = []<int... kIndices>(std::integer_sequence<int, kIndices...> /*indices*/) {
    return std::array{multiply_scaled_tiles<kUsesVnni, (kIndices % kTileRows) + 1, (kIndices / kTileRows) + 1>...};
  }(std::make_integer_sequence<int, kPanelVectors * kTileRows>());
  static constexpr Epilogue kNothing;
  static constexpr std::array<float, kPanelWidth> kZeros{};
  const auto& [a, right, how, scratch, upcoming] = product;
  const Epilogue epilogue = how.epilogue();
  const Epilogue& in_registers = QuickEpilogue::takes(epilogue) ? epilogue : kNothing;
  const Rows<float> out = how.out.floats();
  const std::array<Stack, 2> stacks = stacks_of(a.rows());
  const int64_t tiles = ceil_div(a.rows(), kTileRows);
  const int64_t prefetch_step = std::min(
      kCacheLine, ceil_div(kDepthUnroll * std::min<int64_t>(kCacheLine, kPanelWidth * sizeof(float)), tiles));
  const bool leads_weights = tiles == 1 || cpu().needs_prefetches;
  for (int64_t column = 0; column < right.columns; column += kPanelWidth) {
    const int64_t width = std::min(kPanelWidth, right.columns - column);
    const auto* by_height = &kScaledTiles[(ceil_div(width, kLanes) - 1) * kTileRows];
    Rows<const float> block{right.at<float>(column), round_up(width, kLanes)};
    Rows<const float> rows{scratch, scaled_row_stride(right.rows)};
    for (int64_t k = 0; k < a.depth(); k += kScaledBlock) {
      const int64_t terms = std::min(kScaledBlock, a.depth() - k);
      const int64_t pairs = ceil_div(terms, 2);
      const int64_t done = (column * a.depth()) + (width * k);
      const Prefetch prefetch = upcoming.empty() ? Prefetch{reinterpret_cast<const char*>(block[1 + pairs]),
                                                            (1 + pairs) * kCacheLine, prefetch_step}
                                                 : prefetch_share(upcoming, {done, done + (width * terms)},
                                                                  right.columns * a.depth(), width, pairs * tiles);
      Slice slice{pairs,
                  k == 0,
                  k + kScaledBlock >= a.depth() ? &in_registers : &kNothing,
                  how.bias != nullptr ? how.bias + column : kZeros.data(),
                  width,
                  prefetch,
                  leads_weights};
      for (const auto& [first, height, count] : stacks) {
        if (count > 0)
          by_height[height - 1](slice, block.data, rows.from(first), count,
                                slice.epilogue->addend.from(first, column), out.from(first, column));
      }
      block.data = block[1 + pairs];
      rows.data = rows[a.rows()];
    }
  }
  if (&in_registers == &kNothing) finish(epilogue, out, a.rows(), right.columns);
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// The rows differ only in their instructions.
#define TRACEFOLD_SCALED(label, uses_vnni, gain, share)                                                      \
  TRACEFOLD_MICRO_KERNEL(                                                                                    \
      label, .arithmetic = "scaled int16", .preparation = &kScaledPairs, .panel_width = kPanelWidth,         \
      .last_width_step = kLanes, .depth_step = 2, .most_block_bytes = kLevel2Bytes * 7 / 32 * kPanelVectors, \
      .depth_of_scale = kScaledBlock, .input_bytes = 2, .depth_of_lane = 2, .rate = (gain) * kLanes,         \
      .error = 3e-4, .noise = 1.42e-4, .share_of_rate = [] { return (share); },                              \
      .multiply = multiply_scaled<uses_vnni>)
TRACEFOLD_SCALED(scaled_pairs, false, 1.5, cpu().multiplies_pairs_slowly ? 0.65 : 1.0)
#if HWY_TARGET <= HWY_AVX2
TRACEFOLD_SCALED(scaled_pairs_with_vnni, true, 1.9, cpu().has_vnni ? 1.0 : 0.0)
#endif

#endif
