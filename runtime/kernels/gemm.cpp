// The matrix product behind linear layers and convolutions.
//
// A tile is 6 rows by one panel: 12 accumulators with 16 registers, 24 with 32. The left operand is not packed; its
// rows are read where they lie, one broadcast at a time. The depth is not split, so each result is stored once,
// with its epilogue. A panel stays in cache while all tiles of a block pass over it. Weights come from memory at
// every call, so meanwhile the tiles prefetch the next panel, each its share.
#include <tracefold/runtime/kernels/kernels.h>
#include <tracefold/runtime/kernels/targets.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/gemm.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/vectors-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

constexpr int kDepthUnroll = 4;
constexpr int64_t kCacheLine = 64;

// What the tiles of one panel have in common.
struct Panel {
  const Patches* a;
  const QuickEpilogue* epilogue;
  const float* weights;
  const float* bias;
  int64_t columns;
  const char* prefetch;
  int64_t prefetch_step;
};

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(Panel& panel, const float* const* starts, Rows<const float> addend,
                                Rows<float> out) {
  Vec sums[kRows][kVectors];
  TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) {
    const Vec bias = panel.bias != nullptr ? load(panel.bias + (v * kLanes)) : splat(0);
    TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] = bias;
  }
  const float* rows[kRows];
  TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = starts[r];
  const float* weights = panel.weights;
  const auto step = [&](int64_t k) TRACEFOLD_INLINE {
    Vec right[kVectors];
    TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) right[v] = load(weights + (v * kLanes));
    TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) {
      const Vec left = splat(rows[r][k]);
      TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
    }
    weights += kVectors * kLanes;
  };

  const char* prefetch = panel.prefetch;
  const int64_t prefetch_step = panel.prefetch_step;
  constexpr int kPrefetches = ceil_div(kVectors * kLanes * sizeof(float), kCacheLine);
  for (int64_t k : panel.a->segment_offsets) {
    const int64_t end = k + panel.a->segment_length;
    for (; k + kDepthUnroll <= end; k += kDepthUnroll) {
      TRACEFOLD_UNROLL for (int i = 0; i < kPrefetches; ++i) __builtin_prefetch(prefetch += prefetch_step, 0, 2);
      TRACEFOLD_UNROLL for (int i = 0; i < kDepthUnroll; ++i) step(k + i);
    }
    for (; k < end; ++k) step(k);
  }
  panel.prefetch = prefetch;

  const auto put = [&](auto last) TRACEFOLD_INLINE {
    if (addend.data != nullptr) {
      TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) {
        TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) {
          const float* from = addend[r] + (v * kLanes);
          sums[r][v] = hn::Add(sums[r][v], v + 1 < kVectors ? load(from) : last.get(from));
        }
      }
    }
    const Bounds bounds = panel.epilogue->bounds();
    TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) {
      TRACEFOLD_UNROLL for (int v = 0; v + 1 < kVectors; ++v) store(bounds(sums[r][v]), out[r] + (v * kLanes));
      last.put(bounds(sums[r][kVectors - 1]), out[r] + ((kVectors - 1) * kLanes));
    }
  };
  panel.columns == kVectors* kLanes ? put(Whole()) : put(Part{static_cast<size_t>(panel.columns % kLanes)});
}

using TileFunction = void (*)(Panel&, const float* const*, Rows<const float>, Rows<float>);

// By vectors, then rows.
template <int... kIndices>
constexpr std::array<TileFunction, sizeof...(kIndices)> make_tiles(
    std::integer_sequence<int, kIndices...> /*indices*/) {
  return {multiply_tile<(kIndices % kTileRows) + 1, (kIndices / kTileRows) + 1>...};
}

constexpr auto kTiles = make_tiles(std::make_integer_sequence<int, kPanelVectors * kTileRows>());

void find_starts(const Patches& a, Range rows, const float** starts) {
  int64_t x = rows.begin % a.width;
  int64_t y = rows.begin / a.width % a.height;
  const float* image = a.origin + (rows.begin / a.width / a.height * a.image_step);
  for (int64_t i = 0; i < rows.size(); ++i) {
    starts[i] = image + (y * a.row_step) + (x * a.pixel_step);
    if (++x < a.width) continue;
    x = 0;
    if (++y < a.height) continue;
    y = 0;
    image += a.image_step;
  }
}

void gemm_for(const Patches& a, Range rows, const float* panels, int64_t columns, const float* bias,
              const Epilogue& epilogue, Rows<float> out) {
  const float* starts[kMostGemmRows];
  find_starts(a, rows, starts);
  const QuickEpilogue quick(epilogue);
  const int64_t depth = a.segment_length * std::ssize(a.segment_offsets);
  // Tiles of nearly equal height, since a low one cannot hide the latency of its multiply-adds.
  const int64_t tiles = ceil_div(rows.size(), kTileRows);
  const int64_t low = rows.size() / tiles;
  const int64_t higher_tiles = rows.size() % tiles;
  const int64_t prefetch_step = std::min(
      kCacheLine, ceil_div(kDepthUnroll * std::min<int64_t>(kCacheLine, kPanelWidth * sizeof(float)), tiles));

  for (int64_t column = 0; column < columns; column += kPanelWidth) {
    const int64_t width = std::min(kPanelWidth, columns - column);
    const int64_t vectors = ceil_div(width, kLanes);
    const float* weights = panels + (column * depth);
    const auto* next = reinterpret_cast<const char*>(weights + (depth * vectors * kLanes));
    Panel panel{&a, &quick, weights, bias != nullptr ? bias + column : nullptr, width, next, prefetch_step};
    for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
      const int64_t height = low + (tile < higher_tiles ? 1 : 0);
      kTiles[((vectors - 1) * kTileRows) + height - 1](panel, starts + row, quick.addend().from(row, column),
                                                       out.from(row, column));
      row += height;
    }
  }
  quick.finish_stored(out, 0, rows.size(), columns);
}

int64_t panel_width_for() { return kPanelWidth; }

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(gemm_for);
HWY_EXPORT(panel_width_for);

void gemm(const Patches& a, Range rows, const float* panels, int64_t columns, const float* bias,
          const Epilogue& epilogue, Rows<float> out) {
  if (rows.size() > 0) HWY_DYNAMIC_DISPATCH(gemm_for)(a, rows, panels, columns, bias, epilogue, out);
}

int64_t panel_width() { return HWY_DYNAMIC_DISPATCH(panel_width_for)(); }

}  // namespace tracefold::kernels
#endif
