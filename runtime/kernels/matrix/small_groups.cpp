// A grouped convolution whose groups fill at most a vector. One table of pixels serves all groups.
//
// A vector holds a bundle of neighbouring groups. A pixel's channels of that bundle are loaded once for each tap;
// a shuffle then hands each lane the next input of its own group. No lane meets another group's input, so a NaN
// stays in its group. A group that is alone in its vector needs no shuffle, and nor do groups of one
// channel. Padding reads zeros, unless a tap misses the input from all rows of a tile.
#include <tracefold/runtime/kernels/matrix/micro_kernel.h>
#include <tracefold/runtime/kernels/targets.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/matrix/small_groups.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/vectors-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

constexpr int kShuffledRows = kPanelVectors == 4 ? 12 : 6;  // Each takes two vector registers.
constexpr int kBroadcastRows = 10;                          // Each takes a register for its pixel.

// They take turns at a bundle's weights while those are in the first-level cache.
constexpr int64_t kTilesOfRun = 5;
constexpr int64_t kMostTaps = 64;  // At a time.

// For each input of a group, the lane in which each output finds it.
class Shuffles {
 public:
  Shuffles(int64_t inputs, int64_t outputs, int64_t groups) {
    for (int64_t input = 0; input < inputs; ++input) {
      for (int64_t lane = 0; lane < kLanes; ++lane)
        sources_[input][lane] = static_cast<int32_t>((lane / outputs % groups * inputs) + input);
    }
  }

  HWY_INLINE auto operator[](int64_t input) const { return hn::SetTableIndices(Tag(), sources_[input]); }

 private:
  int32_t sources_[kLanes][kLanes];
};

// The pixels that some rows read. A tile that is short of rows repeats its last.
template <int kRows>
struct Tile {
  int64_t rows = 0;
  int64_t taps = 0;
  int64_t panel_rows[kMostTaps];
  const float* pixels[kMostTaps][kRows];

  void find(const RowBlock& a, Range some_rows, Range some_taps) {
    uint64_t missed = a.clear != nullptr ? ~uint64_t{0} : 0;
    for (int64_t row = some_rows.begin; row < some_rows.end && missed != 0; ++row)
      missed &= a.outside_from(row, some_taps.begin);
    rows = some_rows.size();
    taps = 0;
    for (int64_t tap = some_taps.begin; tap < some_taps.end; ++tap, missed >>= 1U) {
      if ((missed & 1U) != 0) continue;
      for (int64_t row = 0; row < kRows; ++row)
        pixels[taps][row] = a.find<float>(some_rows.begin + std::min(row, rows - 1), tap);
      panel_rows[taps++] = a.segments[tap].panel_row;
    }
  }
};

// One bundle of one tile.
struct Bundle {
  int64_t first_input;
  int64_t inputs;  // Of a group.
  bool is_depthwise;
  const float* panel;
  Rows<const float> start;  // The bias, or the sums so far.
  Rows<float> out;
};

template <int kRows>
HWY_INLINE void multiply(const Tile<kRows>& tile, const Bundle& bundle, const Shuffles& shuffles, auto reads,
                         auto writes) {
  Vec sums[kRows];
  TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) sums[r] = writes.get(bundle.start[r < tile.rows ? r : 0]);
  for (int64_t tap = 0; tap < tile.taps; ++tap) {
    Vec x[kRows];
    TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) x[r] = reads.get(tile.pixels[tap][r] + bundle.first_input);
    const Rows<const float> weights{bundle.panel + (tile.panel_rows[tap] * kLanes), kLanes};
    if (bundle.is_depthwise) {
      TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) accumulate(sums[r], x[r], load(weights[0]));
      continue;
    }
    for (int64_t input = 0; input < bundle.inputs; ++input) {
      const auto shuffle = shuffles[input];
      const Vec weight = load(weights[input]);
      TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r)
          accumulate(sums[r], hn::TableLookupLanes(x[r], shuffle), weight);
    }
  }
  TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) {
    if (r < tile.rows) writes.put(sums[r], bundle.out[r]);
  }
}

// For one group of a vector of inputs and of outputs. Each output has two lanes, for the even and the odd inputs,
// so that one broadcast serves two multiply-adds. Meanwhile it fetches the next group's inputs, and a quarter of a
// panel's worth of `upcoming`.
template <int kRows>
HWY_NOINLINE void multiply_alone(const Tile<kRows>& tile, const Bundle& bundle, const float* upcoming) {
  Vec pairs[kRows][2];
  TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) pairs[r][0] = pairs[r][1] = splat(0);
  for (int64_t tap = 0; tap < tile.taps; ++tap) {
    const float* x[kRows];
    TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) x[r] = tile.pixels[tap][r];
    const Rows<const float> weights{bundle.panel + (tile.panel_rows[tap] * kLanes), kLanes};
    int64_t first = bundle.first_input;
    asm("" : "+r"(first));  // Or GCC keeps an offset for each input.
    TRACEFOLD_UNROLL for (const float* pixel : x) __builtin_prefetch(pixel + first + kLanes);
    TRACEFOLD_UNROLL for (int input = 0; input < kLanes; input += 2) {
      if (input % 4 == 0) __builtin_prefetch(std::exchange(upcoming, upcoming + kLanes), 0, 2);
      const Vec low = hn::InterleaveLower(Tag(), load(weights[input]), load(weights[input + 1]));
      const Vec high = hn::InterleaveUpper(Tag(), load(weights[input]), load(weights[input + 1]));
      TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) {
        const Vec both = splat_pair(x[r] + first + input);
        accumulate(pairs[r][0], both, low);
        accumulate(pairs[r][1], both, high);
      }
    }
  }
  TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) {
    if (r < tile.rows)
      store(hn::Add(load(bundle.start[r]), hn::PairwiseAdd128(Tag(), pairs[r][0], pairs[r][1])), bundle.out[r]);
  }
}

// How many groups share a vector.
int64_t groups_of_bundle(const Product& product) {
  return kLanes / std::max(product.left.length, product.right.group_columns);
}

template <bool kIsAlone, int kRows>
void multiply_bundles(std::span<const Tile<kRows>> tiles, const Product& product, const Shuffles& shuffles,
                      bool is_first, Rows<float> out) {
  const int64_t inputs = product.left.length;
  const int64_t outputs = product.right.group_columns;
  const int64_t count = product.right.columns / outputs;
  const int64_t step = groups_of_bundle(product);
  const Rows<const float> panels{product.right.at<float>(0), product.right.rows * kLanes};
  for (int64_t group = 0, number = 0; group < count; group += step, ++number) {
    const int64_t groups = std::min(step, count - group);
    for (int64_t i = 0; i < std::ssize(tiles); ++i) {
      const Rows<float> sums = out.from(i * kRows, group * outputs);
      const Bundle bundle{
          group * inputs,
          inputs,
          inputs * outputs == 1,
          panels[number],
          is_first ? Rows<const float>{product.out.bias + (group * outputs), 0} : Rows<const float>(sums),
          sums};
      if constexpr (kIsAlone) {
        multiply_alone(tiles[i], bundle, panels[number + 1] + (i * panels.stride / 4));
      } else if (groups * inputs == kLanes && groups * outputs == kLanes) {
        multiply(tiles[i], bundle, shuffles, Whole(), Whole());
      } else {
        multiply(tiles[i], bundle, shuffles, Part{static_cast<size_t>(groups * inputs)},
                 Part{static_cast<size_t>(groups * outputs)});
      }
    }
  }
}

template <bool kIsAlone>
void convolve(const Product& product) {
  constexpr int kRows = kIsAlone ? kBroadcastRows : kShuffledRows;
  const RowBlock& a = product.left;
  const int64_t taps = std::ssize(a.segments);
  const Shuffles shuffles(a.length, product.right.group_columns, groups_of_bundle(product));
  Tile<kRows> tiles[kTilesOfRun];
  for (int64_t first = 0; first < a.rows(); first += kTilesOfRun * kRows) {
    const int64_t end = std::min(first + (kTilesOfRun * kRows), a.rows());
    const Rows<float> out = product.out.out.floats().from(first);
    for (int64_t tap = 0; tap < taps; tap += kMostTaps) {
      size_t count = 0;
      for (int64_t row = first; row < end; row += kRows)
        tiles[count++].find(a, {row, std::min(row + kRows, end)}, {tap, std::min(tap + kMostTaps, taps)});
      multiply_bundles<kIsAlone, kRows>({tiles, count}, product, shuffles, tap == 0, out);
    }
    finish(product.out.epilogue().from(first), out, end - first, product.right.columns);
  }
}

void multiply_small_groups(const Product& product) {
  (groups_of_bundle(product) == 1 ? convolve<true> : convolve<false>)(product);
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

TRACEFOLD_MICRO_KERNEL(small_groups, .is_for_small_groups = true, .panel_width = kLanes, .last_width_step = kLanes,
                       .rate = kLanes, .error = 1e-6, .multiply = multiply_small_groups)
