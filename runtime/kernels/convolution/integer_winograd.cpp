// Without VNNI, products of 16-bit integers run at nearly the rate of those of bytes, so the transforms, which need
// more than 8 bits, save 3 of 4 multiplications at little cost. They are Lavin and Gray's (2016), with the
// divisions put off to the end. Sums wrap on the way, and a multiple of 9 that has wrapped can still be divided by
// it.
//
// Tiles and panels are those of the float product. Weights stay bytes, as transformed ones would be larger than
// floats. A slice of a panel is transformed, and serves all tiles before the next is read.
#include <tracefold/runtime/kernels/convolution/integer_winograd.h>

#include <tracefold/runtime/kernels/targets.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/convolution/integer_winograd.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/bytes-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

constexpr int kInputSide = 6;

// Along one axis. In two, no result is beyond 68 times a byte.
HWY_INLINE std::array<Pairs, kInputSide> transform_input(const auto& d) {
  const Pairs outer = hn::Sub(d(4), d(2));
  const Pairs inner = hn::Sub(d(3), d(1));
  const Pairs even = hn::Sub(d(4), hn::ShiftLeft<2>(d(2)));
  const Pairs odd = hn::Sub(d(3), hn::ShiftLeft<2>(d(1)));
  const Pairs twice = hn::Add(inner, inner);
  return {hn::Add(hn::ShiftLeft<2>(hn::Sub(d(0), d(2))), outer),
          hn::Add(even, odd),
          hn::Sub(even, odd),
          hn::Add(outer, twice),
          hn::Sub(outer, twice),
          hn::Sub(hn::Sub(d(5), d(3)), hn::ShiftLeft<2>(inner))};
}

// Where a tile reaches past the image it repeats the last pixel, which affects only results that do not exist.
void integer_winograd_input_for(const ByteTiling& tiling, Range tiles, Rows<int32_t> pairs) {
  const ImageOf<uint8_t>& in = tiling.first_image;
  const int64_t depth = round_up(ceil_div(in.channels, 2), kLanes);
  for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
    const int64_t band = tile / tiling.across();
    const int64_t image = band / tiling.down();
    const uint8_t* rows[kInputSide];
    int64_t columns[kInputSide];
    for (int64_t i = 0; i < kInputSide; ++i) {
      const int64_t y = std::min((band % tiling.down() * kTileSide) + i, in.height - 1);
      rows[i] = in.data + (((image * in.height) + y) * in.width * in.pixel_stride);
      columns[i] = std::min((tile % tiling.across() * kTileSide) + i, in.width - 1) * in.pixel_stride;
    }
    for (int64_t pair = 0; pair < depth; pair += kLanes) {
      const int64_t slice = pair - (pair % kPairsOfSlice);
      const Rows<int32_t> out{pairs[tile - tiles.begin] + (slice * kTilePositions) + (pair - slice),
                              std::min(kPairsOfSlice, depth - slice)};
      Pairs across[kInputSide][kInputSide];
      for (int y = 0; y < kInputSide; ++y) {
        const std::array row = transform_input(
            [&](int x) TRACEFOLD_INLINE { return widen_to_pairs(rows[y] + columns[x] + (2 * pair)); });
        TRACEFOLD_UNROLL for (int x = 0; x < kInputSide; ++x) across[y][x] = row[x];
      }
      for (int x = 0; x < kInputSide; ++x) {
        const std::array down = transform_input([&](int y) TRACEFOLD_INLINE { return across[y][x]; });
        TRACEFOLD_UNROLL for (int y = 0; y < kInputSide; ++y)
            store_sums(hn::BitCast(SumTag(), down[y]), out[(kInputSide * x) + y]);
      }
    }
  }
}

// Along one axis, and yet to be multiplied by 6, -4, -4, 1, 1 and 24, all over 24.
HWY_INLINE std::array<Pairs, kInputSide> transform_taps(Pairs a, Pairs b, Pairs c) {
  const Pairs ends = hn::Add(a, c);
  const Pairs even = hn::Add(a, hn::ShiftLeft<2>(c));
  const Pairs odd = hn::Add(b, b);
  return {a, hn::Add(ends, b), hn::Sub(ends, b), hn::Add(even, odd), hn::Sub(even, odd), c};
}

// A transformed slice is [position][pair][column]. A spare pair keeps the positions out of each other's cache sets.
constexpr int64_t kWordsOfPosition = (kPairsOfSlice + 1) * kPanelWidth;

void transform_slice(const int8_t* taps, int64_t count, int32_t* out) {
  for (int64_t pair = 0; pair < count; ++pair, taps += kBytesOfPair * kPanelWidth, out += kPanelWidth) {
    for (int64_t i = 0; i < kPanelWidth; i += kLanes) {
      const auto tap = [&](int64_t index)
                           TRACEFOLD_INLINE { return widen_to_pairs(taps + (2 * ((index * kPanelWidth) + i))); };
      const std::array rows{transform_taps(tap(0), tap(1), tap(2)), transform_taps(tap(3), tap(4), tap(5)),
                            transform_taps(tap(6), tap(7), tap(8))};
      TRACEFOLD_UNROLL for (int x = 0; x < kInputSide; ++x) {
        const std::array column = transform_taps(rows[0][x], rows[1][x], rows[2][x]);
        TRACEFOLD_UNROLL for (int y = 0; y < kInputSide; ++y)
            store_sums(hn::BitCast(SumTag(), column[y]), out + (((kInputSide * x) + y) * kWordsOfPosition) + i);
      }
    }
  }
}

// What the tiles have in common that pass over a transformed slice.
struct PairSlice {
  const int32_t* weights;
  int64_t count;  // Of its pairs.
  bool is_first;  // Otherwise the products hold the sums so far.
  const char* prefetch;
  int64_t prefetch_step;  // For each pair of each position.
};

// `products` is [tile][position][column].
template <int kRows>
HWY_NOINLINE void multiply_tiles(Rows<const int32_t> pairs, PairSlice& slice, int32_t* products) {
  auto [first_weights, count, is_first, prefetch, prefetch_step] = slice;
  for (int64_t position = 0; position < kTilePositions; ++position, products += kPanelWidth) {
    Sums sums[kRows][kPanelVectors];
    const auto for_sums = [&](const auto& body) TRACEFOLD_INLINE {
      TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) {
        TRACEFOLD_UNROLL for (int v = 0; v < kPanelVectors; ++v)
            body(sums[r][v], products + (r * kTilePositions * kPanelWidth) + (v * kLanes));
      }
    };
    if (is_first) {
      for_sums([](Sums& sum, const int32_t* /*place*/) TRACEFOLD_INLINE { sum = hn::Zero(SumTag()); });
    } else {
      for_sums([](Sums& sum, const int32_t* place) TRACEFOLD_INLINE { sum = load_sums(place); });
    }
    const int32_t* weights = first_weights + (position * kWordsOfPosition);
    const int32_t* next = pairs.data + (position * round_up(count, kLanes));
    for (const int32_t* end = next + count; next < end; ++next, weights += kPanelWidth) {
      __builtin_prefetch(prefetch += prefetch_step, 0, 2);
      Pairs right[kPanelVectors];
      TRACEFOLD_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        right[v] = hn::BitCast(PairTag(), load_sums(weights + (v * kLanes)));
      }
      TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) {
        const Pairs left = hn::BitCast(PairTag(), hn::Set(SumTag(), next[r * pairs.stride]));
        TRACEFOLD_UNROLL for (int v = 0; v < kPanelVectors; ++v) add_pairs(sums[r][v], left, right[v]);
      }
    }
    for_sums([](Sums sum, int32_t* place) TRACEFOLD_INLINE { store_sums(sum, place); });
  }
  slice.prefetch = prefetch;
}

// Along one axis. Each result is 3 times too large, and shifted left by so many bits.
constexpr std::array kSpareBits{3, 2, 1, 1};

HWY_INLINE std::array<Sums, kTileSide> transform_products(const auto& m) {
  const auto times_six = [](Sums x) TRACEFOLD_INLINE { return hn::Add(hn::ShiftLeft<2>(x), hn::Add(x, x)); };
  const Sums near_sum = hn::Add(m(1), m(2));
  const Sums near_gap = hn::Sub(m(1), m(2));
  const Sums far_sum = hn::Add(m(3), m(4));
  const Sums far_gap = hn::Sub(m(3), m(4));
  return {hn::Add(times_six(m(0)), hn::Sub(far_sum, hn::ShiftLeft<2>(near_sum))),
          hn::Sub(far_gap, hn::Add(near_gap, near_gap)), hn::Sub(far_sum, near_sum),
          hn::Add(times_six(m(5)), hn::Sub(hn::Add(far_gap, far_gap), near_gap))};
}

// For one vector of one tile, whose pixels in a row lie `width` apart.
HWY_INLINE void transform_output(const int32_t* products, Rows<int32_t> out, int64_t width) {
  constexpr int32_t kInverseOfNine = 954'437'177;  // Their product is 1 in 32 bits.
  Sums down[kInputSide][kTileSide];
  for (int x = 0; x < kInputSide; ++x) {
    const std::array column = transform_products(
        [&](int y) TRACEFOLD_INLINE { return load_sums(products + (((kInputSide * x) + y) * kPanelWidth)); });
    TRACEFOLD_UNROLL for (int y = 0; y < kTileSide; ++y) down[x][y] = column[y];
  }
  TRACEFOLD_UNROLL for (int y = 0; y < kTileSide; ++y) {
    const std::array across = transform_products([&](int x) TRACEFOLD_INLINE { return down[x][y]; });
    TRACEFOLD_UNROLL for (int x = 0; x < kTileSide; ++x) {
      const Sums shifted = hn::Mul(across[x], hn::Set(SumTag(), kInverseOfNine));
      store_sums(hn::ShiftRightSame(shifted, kSpareBits[y] + kSpareBits[x]), out[y] + (x * width));
    }
  }
}

void transform_outputs(const int32_t* products, int64_t tiles, Rows<int32_t> sums, int64_t width) {
  for (int64_t tile = 0; tile < tiles; ++tile) {
    for (int64_t i = 0; i < kPanelWidth; i += kLanes)
      transform_output(products + (tile * kTilePositions * kPanelWidth) + i,
                       sums.from(0, (kTileSide * tile * width) + i), width);
  }
}

void integer_winograd_sums_for(Rows<const int32_t> pairs, int64_t tiles, int64_t inputs, const int8_t* panels,
                               int64_t columns, Rows<int32_t> sums, int32_t* scratch) {
  constexpr std::array kByRows{multiply_tiles<1>, multiply_tiles<2>, multiply_tiles<3>,
                               multiply_tiles<4>, multiply_tiles<5>, multiply_tiles<kTileRows>};
  const int64_t depth = ceil_div(inputs, 2);
  const int64_t width = round_up(columns, kPanelWidth);
  const int64_t runs = ceil_div(tiles, kTileRows);
  const int64_t prefetch_step = ceil_div(kPanelWidth * kBytesOfPair, kTilePositions * runs);
  // With one slice, each run's products are used up while they are in the first-level cache.
  const Rows<int32_t> products{scratch + (kTilePositions * kWordsOfPosition),
                               depth > kPairsOfSlice ? kTilePositions * kPanelWidth : 0};
  for (int64_t column = 0; column < columns; column += kPanelWidth) {
    for (int64_t pair = 0; pair < depth; pair += kPairsOfSlice) {
      const int64_t count = std::min(kPairsOfSlice, depth - pair);
      transform_slice(panels, count, scratch);
      panels += kPanelWidth * count * kBytesOfPair;
      PairSlice slice{scratch, count, pair == 0, reinterpret_cast<const char*>(panels), prefetch_step};
      for (int64_t index = 0; index < runs; ++index) {
        const Range run = Range{0, tiles}.part(index, runs);
        kByRows[run.size() - 1](pairs.from(run.begin, pair * kTilePositions), slice, products[run.begin]);
        if (pair + count == depth)
          transform_outputs(products[run.begin], run.size(), sums.from(0, (kTileSide * run.begin * width) + column),
                            width);
      }
    }
  }
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(integer_winograd_input_for);
HWY_EXPORT(integer_winograd_sums_for);

void winograd_input(const ByteTiling& tiling, Range tiles, Rows<int32_t> pairs) {
  HWY_DYNAMIC_DISPATCH(integer_winograd_input_for)(tiling, tiles, pairs);
}

void winograd_sums(Rows<const int32_t> pairs, int64_t tiles, int64_t inputs, const int8_t* panels, int64_t columns,
                   Rows<int32_t> sums, int32_t* scratch) {
  HWY_DYNAMIC_DISPATCH(integer_winograd_sums_for)(pairs, tiles, inputs, panels, columns, sums, scratch);
}

}  // namespace tracefold::kernels
#endif
