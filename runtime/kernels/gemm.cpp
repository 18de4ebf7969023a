// The matrix product behind linear layers and convolutions.
//
// A tile is 6 rows by one panel: 12 accumulators with 16 registers, 24 with 32. The left operand is not packed; its
// rows are read where they lie, one broadcast at a time. A panel stays in cache while all tiles of a block pass
// over it; one that is too deep for that goes in slices, with the sums kept in the result meanwhile. Weights come
// from memory at every call, so the tiles prefetch the next slice, each its share.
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
constexpr int64_t kMostDepth = 512;  // Of a slice.

// What the tiles of one slice of a panel have in common.
struct Slice {
  std::span<const int64_t> segment_offsets;
  Range within_segment;
  bool is_first;
  const QuickEpilogue* epilogue;
  const float* weights;
  const float* bias;
  int64_t columns;
  const char* prefetch;
  int64_t prefetch_step;
};

// Calls `body(row, vector, access)` for each vector of a tile of this many columns.
template <int kRows, int kVectors>
HWY_INLINE void for_tile(int64_t columns, const auto& body) {
  const auto visit = [&](auto last) TRACEFOLD_INLINE {
    TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) {
      TRACEFOLD_UNROLL for (int v = 0; v + 1 < kVectors; ++v) body(r, v, Whole());
      body(r, kVectors - 1, last);
    }
  };
  columns == kVectors* kLanes ? visit(Whole()) : visit(Part{static_cast<size_t>(columns % kLanes)});
}

template <int kRows, int kVectors>
HWY_INLINE void prefetch_tile(Rows<const float> tile) {
  for_tile<kRows, kVectors>(kVectors * kLanes, [&](int r, int v, auto /*access*/) TRACEFOLD_INLINE {
    __builtin_prefetch(tile[r] + (v * kLanes), 0, 2);
  });
}

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(Slice& slice, const float* const* starts, Rows<const float> addend,
                                Rows<float> out) {
  Vec sums[kRows][kVectors];
  if (slice.is_first) {
    TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vec bias = slice.bias != nullptr ? load(slice.bias + (v * kLanes)) : splat(0);
      TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] = bias;
    }
  } else {
    for_tile<kRows, kVectors>(slice.columns, [&](int r, int v, auto access) TRACEFOLD_INLINE {
      sums[r][v] = access.get(out[r] + (v * kLanes));
    });
  }
  prefetch_tile<kRows, kVectors>(out);
  if (addend.data != nullptr) prefetch_tile<kRows, kVectors>(addend);
  const float* rows[kRows];
  TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = starts[r];
  const float* weights = slice.weights;
  const auto step = [&](int64_t k) TRACEFOLD_INLINE {
    Vec right[kVectors];
    TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) right[v] = load(weights + (v * kLanes));
    TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) {
      const Vec left = splat(rows[r][k]);
      TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) accumulate(sums[r][v], left, right[v]);
    }
    weights += kVectors * kLanes;
  };

  const char* prefetch = slice.prefetch;
  const int64_t prefetch_step = slice.prefetch_step;
  constexpr int kPrefetches = ceil_div(kVectors * kLanes * sizeof(float), kCacheLine);
  for (const int64_t offset : slice.segment_offsets) {
    int64_t k = offset + slice.within_segment.begin;
    const int64_t end = offset + slice.within_segment.end;
    for (; k + kDepthUnroll <= end; k += kDepthUnroll) {
      TRACEFOLD_UNROLL for (int i = 0; i < kPrefetches; ++i) __builtin_prefetch(prefetch += prefetch_step, 0, 2);
      TRACEFOLD_UNROLL for (int i = 0; i < kDepthUnroll; ++i) step(k + i);
    }
    for (; k < end; ++k) step(k);
  }
  slice.prefetch = prefetch;

  if (addend.data != nullptr) {
    for_tile<kRows, kVectors>(slice.columns, [&](int r, int v, auto access) TRACEFOLD_INLINE {
      sums[r][v] = hn::Add(sums[r][v], access.get(addend[r] + (v * kLanes)));
    });
  }
  const Bounds bounds = slice.epilogue->bounds();
  for_tile<kRows, kVectors>(slice.columns, [&](int r, int v, auto access) TRACEFOLD_INLINE {
    access.put(bounds(sums[r][v]), out[r] + (v * kLanes));
  });
}

using TileFunction = void (*)(Slice&, const float* const*, Rows<const float>, Rows<float>);

// By vectors, then rows.
template <int... kIndices>
constexpr std::array<TileFunction, sizeof...(kIndices)> make_tiles(
    std::integer_sequence<int, kIndices...> /*indices*/) {
  return {multiply_tile<(kIndices % kTileRows) + 1, (kIndices / kTileRows) + 1>...};
}

constexpr auto kTiles = make_tiles(std::make_integer_sequence<int, kPanelVectors * kTileRows>());

// Tiles of nearly equal height, since a low one cannot hide the latency of its multiply-adds.
class Tiles {
 public:
  explicit Tiles(int64_t rows) : count_(ceil_div(rows, kTileRows)), low_(rows / count_), higher_(rows % count_) {}

  int64_t count() const { return count_; }

  void multiply(Slice& slice, const float* const* starts, Rows<const float> addend, Rows<float> out) const {
    const TileFunction* of_height = &kTiles[(ceil_div(slice.columns, kLanes) - 1) * kTileRows];
    for (int64_t tile = 0, row = 0; tile < count_; ++tile) {
      const int64_t height = low_ + (tile < higher_ ? 1 : 0);
      of_height[height - 1](slice, starts + row, addend.from(row), out.from(row));
      row += height;
    }
  }

 private:
  int64_t count_;
  int64_t low_;
  int64_t higher_;
};

void gemm_for(const Patches& a, Range rows, const float* panels, int64_t columns, const float* bias,
              const Epilogue& epilogue, Rows<float> out) {
  const float* starts[kMostGemmRows];
  a.find_starts(rows, starts);
  const Epilogue nothing;
  const QuickEpilogue unfinished(nothing);
  const QuickEpilogue quick(epilogue);
  const Tiles tiles(rows.size());
  const int64_t prefetch_step =
      std::min(kCacheLine,
               ceil_div(kDepthUnroll * std::min<int64_t>(kCacheLine, kPanelWidth * sizeof(float)), tiles.count()));
  // A slice is several whole segments, or a part of one.
  const int64_t segments = std::ssize(a.segment_offsets);
  const int64_t length = std::min(a.segment_length, kMostDepth);
  const int64_t joined = segments == 1 ? 1 : kMostDepth / length;
  for (int64_t column = 0; column < columns; column += kPanelWidth) {
    const int64_t width = std::min(kPanelWidth, columns - column);
    for (int64_t segment = 0; segment < segments; segment += joined) {
      for (int64_t k = 0; k < a.segment_length; k += length) {
        const std::span offsets = a.segment_offsets.subspan(segment, std::min(joined, segments - segment));
        const Range within{k, std::min(k + length, a.segment_length)};
        const QuickEpilogue& due =
            segment + joined >= segments && within.end == a.segment_length ? quick : unfinished;
        const float* weights =
            std::exchange(panels, panels + (std::ssize(offsets) * within.size() * round_up(width, kLanes)));
        Slice slice{offsets,
                    within,
                    segment + k == 0,
                    &due,
                    weights,
                    bias != nullptr ? bias + column : nullptr,
                    width,
                    reinterpret_cast<const char*>(panels),
                    prefetch_step};
        tiles.multiply(slice, starts, due.addend().from(0, column), out.from(0, column));
      }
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
