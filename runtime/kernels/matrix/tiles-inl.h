// The micro-kernel of the matrix product. Highway includes this once for each instruction set, hence the guard that
// toggles.
//
// A tile is 6 rows by one panel: 12 accumulators with 16 registers, 24 with 32. The left operand is not packed; its
// rows are read where they lie, one broadcast at a time. Meanwhile the tiles fetch what is needed after them into
// the second-level cache, each its share.
#if defined(TRACEFOLD_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TRACEFOLD_TILES_INL_H
#undef TRACEFOLD_TILES_INL_H
#else
#define TRACEFOLD_TILES_INL_H
#endif

#include <tracefold/runtime/kernels/vectors-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {

inline constexpr int kDepthUnroll = 4;

/// Memory that is fetched in streams, since several run faster than one. There is one for each cache line in a row
/// of the panel.
struct Prefetch {
  const char* next;
  int64_t gap;   ///< Between two streams.
  int64_t step;  ///< For kDepthUnroll steps of a tile.
};

constexpr int64_t streams_for(int64_t columns) { return ceil_div(columns * int64_t{sizeof(float)}, kCacheLine); }

/// Fetches `part` in `whole` of the memory, during so many steps of tiles that are so wide.
inline Prefetch prefetch_share(std::span<const float> memory, Range part, int64_t whole, int64_t columns,
                               int64_t steps) {
  const auto bytes = static_cast<int64_t>(memory.size_bytes());
  const int64_t gap = bytes * part.size() / (whole * streams_for(columns));
  return {reinterpret_cast<const char*>(memory.data()) + (bytes * part.begin / whole), gap,
          std::min(kCacheLine, ceil_div(gap * kDepthUnroll, steps))};
}

/// What the tiles have in common that pass over some rows of a panel.
struct Slice {
  int64_t segment_length;
  bool is_first;             ///< Otherwise the result holds the sums so far.
  const Epilogue* epilogue;  ///< One that `QuickEpilogue` takes.
  const float* bias;
  int64_t columns;
  Prefetch prefetch;
  bool leads_weights;  ///< Whether a wide tile also fetches its own weights into the first-level cache.
};

/// A stretch of the left operand's rows, with its rows of the panel.
struct SliceSegment {
  int64_t offset;
  const float* weights;
};

/// Where a tile finds the left operand.
struct Indirection {
  std::span<const SliceSegment> segments;
  const void* const* starts;  ///< One for each row.
  int64_t starts_step = 0;    ///< From those of one segment to the next's.
};

/// Tiles of one height, one under another.
struct Stack {
  int64_t first_row;
  int64_t height;
  int64_t count;
};

/// The tiles are of nearly equal height, since a low one cannot hide the latency of its multiply-adds.
inline std::array<Stack, 2> stacks_of(int64_t rows) {
  const int64_t tiles = ceil_div(rows, kTileRows);
  const int64_t low = rows / tiles;
  const int64_t higher = rows % tiles;
  return {{{0, low + 1, higher}, {higher * (low + 1), low, tiles - higher}}};
}

/// Makes one step of a tile. Any four bytes can pass for a float, so others can take its place.
struct FloatSteps {
  HWY_INLINE static void add(auto& sums, const auto& left, const float* right) {
    accumulate_tile(sums, left, right);
  }
};

// Calls `body(sum, place, access)` for each vector of a tile. `last` is the access to the last vector of a row.
template <int kRows, int kVectors, class T>
HWY_INLINE void for_tile(Vec (&sums)[kRows][kVectors], Rows<T> tile, auto last, const auto& body) {
  TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r, tile.data += tile.stride) {
    asm volatile("" : "+r"(tile.data));  // Or GCC finds all the places before the tile's sums, and spills them.
    TRACEFOLD_UNROLL for (int v = 0; v + 1 < kVectors; ++v) body(sums[r][v], tile.data + (v * kLanes), Whole());
    body(sums[r][kVectors - 1], tile.data + ((kVectors - 1) * kLanes), last);
  }
}

template <int kRows, int kVectors>
HWY_INLINE void prefetch_tile(Rows<const float> tile) {
  TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r, tile.data += tile.stride) {
    TRACEFOLD_UNROLL for (int64_t i = 0; i < kVectors * kLanes; i += kLineFloats)
        __builtin_prefetch(tile.data + i, 0, 2);
  }
}

template <class Steps, bool kLeadsWeights, int kRows, int kVectors>
HWY_INLINE void add_steps(Vec (&sums)[kRows][kVectors], Slice& slice, const SliceSegment& segment,
                          const void* const* starts) {
  constexpr int64_t kStepsAhead = 6;
  constexpr int64_t kStreams = streams_for(kVectors * kLanes);
  const float* rows[kRows];
  TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = static_cast<const float*>(starts[r]);
  const float* weights = segment.weights;
  const auto step = [&](int64_t k) TRACEFOLD_INLINE {
    TRACEFOLD_UNROLL for (int v = 0; v < (kLeadsWeights ? kVectors : 0); ++v)
        __builtin_prefetch(weights + (((kStepsAhead * kVectors) + v) * kLanes));
    Steps::add(sums, [&](int r) TRACEFOLD_INLINE { return rows[r] + k; }, weights);
    weights += kVectors * kLanes;
  };
  Prefetch prefetch = slice.prefetch;
  const int64_t end = segment.offset + slice.segment_length;
  int64_t k = segment.offset;
  for (; k + kDepthUnroll <= end; k += kDepthUnroll) {
    prefetch.next += prefetch.step;
    TRACEFOLD_UNROLL for (int i = 0; i < kStreams; ++i)
        __builtin_prefetch(prefetch.next + (i * prefetch.gap), 0, 2);
    TRACEFOLD_UNROLL for (int i = 0; i < kDepthUnroll; ++i) step(k + i);
    asm("" : "+r"(k), "+r"(prefetch.next));  // Or GCC works out where they end, which costs more than it saves.
  }
  _Pragma("GCC unroll 1") for (; k < end; ++k) step(k);
  slice.prefetch.next = prefetch.next;
}

template <class Steps = FloatSteps, int kRows, int kVectors>
HWY_INLINE void add_segment(Vec (&sums)[kRows][kVectors], Slice& slice, const SliceSegment& segment,
                            const void* const* starts) {
  if constexpr (streams_for(kVectors * kLanes) > 2) {
    if (slice.leads_weights) return add_steps<Steps, true>(sums, slice, segment, starts);
  }
  add_steps<Steps, false>(sums, slice, segment, starts);
}

// A tile of one wide vector would need a load for each multiply-add, and with few columns most lanes would idle. So
// each column gets two lanes, for the even and the odd steps, and one load serves both. `kHalves` of the vector
// have columns.
template <int kHalves, int kRows>
HWY_INLINE void add_segments_in_pairs(Vec (&sums)[kRows][1], Slice& slice, const Indirection& indirection) {
  Vec pairs[kRows][2];
  TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) pairs[r][0] = pairs[r][1] = splat(0);
  const void* const* starts = indirection.starts;
  const int64_t length = slice.segment_length;
  const char* prefetch = slice.prefetch.next;
  const int64_t prefetch_step = ceil_div(slice.prefetch.step, 2);
  for (const SliceSegment& segment : indirection.segments) {
    const float* rows[kRows];
    TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) rows[r] =
        static_cast<const float*>(starts[r]) + segment.offset;
    starts += indirection.starts_step;
    TRACEFOLD_UNROLL for (const float* row : rows) __builtin_prefetch(row + length, 0, 2);  // The next group's.
    const float* weights = segment.weights;
    int64_t k = 0;
    HWY_UNROLL(2)
    for (; k + 2 <= length; k += 2, weights += 2 * kLanes) {
      __builtin_prefetch(prefetch += prefetch_step, 0, 2);
      const Vec right[2] = {kHalves == 1 ? hn::InterleaveWholeLower(Tag(), load(weights), load(weights + kLanes))
                                         : hn::InterleaveLower(Tag(), load(weights), load(weights + kLanes)),
                            hn::InterleaveUpper(Tag(), load(weights), load(weights + kLanes))};
      TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) {
        const Vec left = splat_pair(rows[r] + k);
        TRACEFOLD_UNROLL for (int half = 0; half < kHalves; ++half) accumulate(pairs[r][half], left, right[half]);
      }
    }
    if (k < length) accumulate_tile(sums, [&](int r) TRACEFOLD_INLINE { return rows[r] + k; }, weights);
  }
  slice.prefetch.next = prefetch;
  TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) {
    const auto [low, high] = pairs[r];
    sums[r][0] = hn::Add(sums[r][0],
                         kHalves == 1 ? hn::Add(hn::ConcatEven(Tag(), high, low), hn::ConcatOdd(Tag(), high, low))
                                      : hn::PairwiseAdd128(Tag(), low, high));
  }
}

template <int kRows, int kVectors>
HWY_INLINE void start_tile(Vec (&sums)[kRows][kVectors], const Slice& slice, Rows<const float> addend,
                           Rows<const float> out, auto last) {
  if (slice.is_first) {
    TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vec bias = slice.bias != nullptr ? load(slice.bias + (v * kLanes)) : splat(0);
      TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] = bias;
    }
    prefetch_tile<kRows, kVectors>(out);
  } else {
    for_tile(sums, out, last,
             [](Vec& sum, const float* place, auto access) TRACEFOLD_INLINE { sum = access.get(place); });
  }
  if (addend.data != nullptr) prefetch_tile<kRows, kVectors>(addend);
}

// On x86, a clamp takes the units that multiply, so each bound is applied only if it is one.
template <int kRows, int kVectors>
HWY_INLINE void finish_tile(Vec (&sums)[kRows][kVectors], const Activation& activation, Rows<const float> addend,
                            Rows<float> out, auto last) {
  const auto map = [&](const auto& function) TRACEFOLD_INLINE {
    TRACEFOLD_UNROLL for (auto& row : sums) { TRACEFOLD_UNROLL for (Vec& sum : row) sum = function(sum); }
  };
  if (addend.data != nullptr) {
    for_tile(sums, addend, last, [](Vec& sum, const float* place, auto access) TRACEFOLD_INLINE {
      sum = hn::Add(sum, access.get(place));
    });
  }
  const auto [kind, min, max, slope] = activation;
  if (kind == Activation::Kind::LeakyRelu) map([=](Vec x) TRACEFOLD_INLINE { return leaky_relu(x, slope); });
  if (min != kMinusInfinity) map([=](Vec x) TRACEFOLD_INLINE { return at_least(x, splat(min)); });
  if (max != -kMinusInfinity) map([=](Vec x) TRACEFOLD_INLINE { return at_most(x, splat(max)); });
  for_tile(sums, out, last, [](Vec sum, float* place, auto access) TRACEFOLD_INLINE { access.put(sum, place); });
}

/// `count` tiles, one under another.
template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tiles(Slice& slice, const Indirection& first, int64_t count, Rows<const float> addend,
                                 Rows<float> out) {
  const auto with_last = [&](const auto& body) TRACEFOLD_INLINE {
    slice.columns == kVectors* kLanes ? body(Whole()) : body(Part{static_cast<size_t>(slice.columns) % kLanes});
  };
  for (Indirection indirection = first; count > 0; --count, indirection.starts += kRows) {
    Vec sums[kRows][kVectors];
    with_last([&](auto last) TRACEFOLD_INLINE { start_tile(sums, slice, addend, out, last); });
    if constexpr (kVectors == 1 && kLanes >= 8) {
      slice.columns <= kLanes / 2 ? add_segments_in_pairs<1>(sums, slice, indirection)
                                  : add_segments_in_pairs<2>(sums, slice, indirection);
    } else {
      const void* const* starts = indirection.starts;
      for (const SliceSegment& segment : indirection.segments)
        add_segment(sums, slice, segment, std::exchange(starts, starts + indirection.starts_step));
    }
    with_last([&](auto last) TRACEFOLD_INLINE { finish_tile(sums, slice.epilogue->last, addend, out, last); });
    addend = addend.from(kRows);
    out.data = out[kRows];
  }
}

/// The usual case, in which little lies between the sums of one tile and the next's: `count` tiles, one under
/// another, of a whole panel and one segment.
template <int kRows>
HWY_NOINLINE void multiply_plain_tiles(Slice& slice, const Indirection& indirection, int64_t count,
                                       Rows<const float> addend, Rows<float> out) {
  const SliceSegment segment = indirection.segments.front();
  const Activation activation = slice.epilogue->last;
  for (const void* const* starts = indirection.starts; count > 0; --count, starts += kRows) {
    Vec sums[kRows][kPanelVectors];
    start_tile(sums, slice, addend, out, Whole());
    add_segment(sums, slice, segment, starts);
    finish_tile(sums, activation, addend, out, Whole());
    addend = addend.from(kRows);
    out.data = out[kRows];
  }
}

// By vectors, then rows.
inline constexpr auto kTiles = []<int... kIndices>(std::integer_sequence<int, kIndices...> /*indices*/) {
  return std::array{multiply_tiles<(kIndices % kTileRows) + 1, (kIndices / kTileRows) + 1>...};
}(std::make_integer_sequence<int, kPanelVectors * kTileRows>());

// By rows.
inline constexpr std::array kPlainTiles{multiply_plain_tiles<1>, multiply_plain_tiles<2>,
                                        multiply_plain_tiles<3>, multiply_plain_tiles<4>,
                                        multiply_plain_tiles<5>, multiply_plain_tiles<kTileRows>};

}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
