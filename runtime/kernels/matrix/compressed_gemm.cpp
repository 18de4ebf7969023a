// The product with a weight of 16, 8 or 4 bits. A tile is a few rows by one panel. It walks through the panel in
// the order of memory and widens each vector of weights in registers, so one row costs no more than reading them.
//
// Integer weights meet rows that are rounded to 16 bits, with a scale for each group. Pairs of their products sum
// at twice the rate of floats, and never saturate. Bytes would be faster still, but a channel that is a hundred
// times its neighbours, as language models have, would leave those one bit. A group that is not finite gives
// NaN. Each row is one segment, since only linear layers have such weights.
#define TRACEFOLD_WITH_VNNI
#include <tracefold/runtime/kernels/matrix/compressed.h>
#include <tracefold/runtime/kernels/matrix/micro_kernel.h>
#include <tracefold/runtime/kernels/targets.h>

#include <bit>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/matrix/compressed_gemm.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/bytes-inl.h>
#include <tracefold/runtime/kernels/halves-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

using enum Format;

constexpr int kMostRows = kPanelVectors == 4 ? 5 : 4;  // Their sums leave room for both nibbles of the weights.

// A group of a row, as it meets float weights.
struct FloatGroup {
  float values[kGroup];

  HWY_INLINE void fill(const float* x) { std::memcpy(values, x, sizeof(values)); }
};

// The same for integer weights.
struct RoundedGroup {
  int16_t values[kGroup];
  float scale;
  float sum;

  HWY_INLINE void fill(const float* x) {
    Vec largest = splat(0);
    Vec total = splat(0);
    TRACEFOLD_UNROLL for (int64_t i = 0; i < kGroup; i += kLanes) {
      largest = hn::Max(largest, hn::Abs(load(x + i)));
      total = hn::Add(total, load(x + i));
    }
    // A power of two, so that counts and masks stay exact.
    constexpr uint32_t kExponent = 0x7F800000;
    const float bound = std::max(hn::ReduceMax(Tag(), largest), 0x1p-112F);
    const float step = std::bit_cast<float>(std::bit_cast<uint32_t>(bound) & kExponent) * 0x1p-14F;
    const Vec inverse = splat(1 / step);
    const hn::Rebind<int16_t, Tag> words;
    TRACEFOLD_UNROLL for (int64_t i = 0; i < kGroup; i += kLanes) {
      hn::StoreU(hn::DemoteTo(words, hn::NearestInt(hn::Mul(load(x + i), inverse))), words, values + i);
    }
    sum = hn::ReduceSum(Tag(), total);
    scale = step + (sum * 0);  // NaN, unless all were finite.
  }

  HWY_INLINE Pairs pair(int64_t first) const {
    int32_t both = 0;
    std::memcpy(&both, values + first, sizeof(both));
    return hn::BitCast(PairTag(), hn::Set(SumTag(), both));
  }
};

template <Format kFormat>
using GroupFor = std::conditional_t<kFormat == I8InGroups || kFormat == I4InGroups, RoundedGroup, FloatGroup>;

// Lays the rows of a tile out as [group][row].
template <class Group>
HWY_INLINE void fill_tile(const RowBlock& a, Range rows, Group* groups) {
  const float* x[kMostRows];
  for (int64_t row = 0; row < rows.size(); ++row) x[row] = a.find<float>(rows.begin + row, 0);
  int64_t first = 0;
  for (; first + kGroup <= a.length; first += kGroup) {
    for (int64_t row = 0; row < rows.size(); ++row) groups++->fill(x[row] + first);
  }
  for (int64_t row = 0; first < a.length && row < rows.size(); ++row) {
    float padded[kGroup] = {};
    std::copy(x[row] + first, x[row] + a.length, padded);
    groups++->fill(padded);
  }
}

// For one unit of each of a panel's outputs.
HWY_INLINE void prefetch_after(const uint16_t* units) {
  constexpr int64_t kUnitsAhead = 32 * kPanelWidth;  // Further ahead, a Zen 2 reads 8 and 16 bits more slowly.
  constexpr int64_t kUnitsOfLine = 32;
  TRACEFOLD_UNROLL for (int64_t i = 0; i < kPanelWidth; i += kUnitsOfLine)
      __builtin_prefetch(units + kUnitsAhead + i);
}

template <Format kFormat, int kRows>
HWY_INLINE void add_group(const FloatGroup* x, const uint16_t* units, float* totals) {
  using Half = std::conditional_t<kFormat == Bf16, hwy::bfloat16_t, hwy::float16_t>;
  Vec sums[kRows * kPanelVectors];
  TRACEFOLD_UNROLL for (Vec& sum : sums) sum = splat(0);
  _Pragma("GCC unroll 4") for (int64_t k = 0; k < kGroup; ++k, units += kPanelWidth) {
    prefetch_after(units);
    Vec right[kPanelVectors];
    TRACEFOLD_UNROLL for (int v = 0; v < kPanelVectors; ++v) right[v] = load_halves<Half>(units + (v * kLanes));
    TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) {
      const Vec left = splat(x[r].values[k]);
      TRACEFOLD_UNROLL for (int v = 0; v < kPanelVectors; ++v)
          accumulate(sums[(r * kPanelVectors) + v], left, right[v]);
    }
  }
  TRACEFOLD_UNROLL for (int i = 0; i < kRows * kPanelVectors; ++i) {
    store(hn::Add(load(totals + (i * kLanes)), sums[i]), totals + (i * kLanes));
  }
}

template <Format kFormat, int kRows>
HWY_INLINE void add_group(const RoundedGroup* x, const uint16_t* units, float* totals) {
  constexpr int64_t kParameters = kFormat == I4InGroups ? 2 : 1;
  constexpr int64_t kValues = units_of_group(kFormat) - kParameters;
  Sums sums[kRows * kPanelVectors];
  TRACEFOLD_UNROLL for (Sums& sum : sums) sum = hn::Zero(SumTag());
  const auto step = [&](int64_t first, const auto& weights_of) TRACEFOLD_INLINE {
    Pairs right[kPanelVectors];
    TRACEFOLD_UNROLL for (int v = 0; v < kPanelVectors; ++v) right[v] = weights_of(v);
    TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) {
      const Pairs left = x[r].pair(first);
      TRACEFOLD_UNROLL for (int v = 0; v < kPanelVectors; ++v)
          add_pairs(sums[(r * kPanelVectors) + v], left, right[v]);
    }
  };
  TRACEFOLD_UNROLL for (int64_t i = 0; i < kParameters; ++i) prefetch_after(units + (i * kPanelWidth));
  _Pragma("GCC unroll 4") for (int64_t i = 0; i < kValues; ++i) {
    const uint16_t* values = units + ((kParameters + i) * kPanelWidth);
    prefetch_after(values);
    if constexpr (kFormat == I4InGroups) {
      Pairs bytes[kPanelVectors];
      TRACEFOLD_UNROLL for (int v = 0; v < kPanelVectors; ++v) bytes[v] =
          widen_to_pairs(reinterpret_cast<const uint8_t*>(values + (v * kLanes)));
      step(2 * i, [&](int v) TRACEFOLD_INLINE { return hn::And(bytes[v], hn::Set(PairTag(), 15)); });
      step((kGroup / 2) + (2 * i), [&](int v) TRACEFOLD_INLINE { return hn::ShiftRight<4>(bytes[v]); });
    } else {
      step(2 * i, [&](int v) TRACEFOLD_INLINE {
        return widen_to_pairs(reinterpret_cast<const int8_t*>(values + (v * kLanes)));
      });
    }
  }
  TRACEFOLD_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
    const Vec scale = load_halves<hwy::bfloat16_t>(units + (v * kLanes));
    const Vec offset = load_halves<hwy::bfloat16_t>(units + kPanelWidth + (v * kLanes));
    TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) {
      float* place = totals + (r * kPanelWidth) + (v * kLanes);
      Vec total =
          hn::MulAdd(hn::Mul(to_floats(sums[(r * kPanelVectors) + v]), splat(x[r].scale)), scale, load(place));
      if constexpr (kFormat == I4InGroups) total = hn::MulAdd(offset, splat(x[r].sum), total);
      store(total, place);
    }
  }
}

template <Format kFormat, int kRows>
HWY_NOINLINE void multiply_tile(const GroupFor<kFormat>* x, const uint16_t* panel, int64_t groups, float* totals) {
  TRACEFOLD_UNROLL for (int i = 0; i < kRows * kPanelVectors; ++i) store(splat(0), totals + (i * kLanes));
  for (int64_t group = 0; group < groups; ++group)
    add_group<kFormat, kRows>(x + (group * kRows), panel + (group * units_of_group(kFormat) * kPanelWidth), totals);
}

template <Format kFormat, int... kIndices>
constexpr auto tiles_by_height(std::integer_sequence<int, kIndices...> /*indices*/) {
  return std::array{multiply_tile<kFormat, kIndices + 1>...};
}

template <Format kFormat>
void multiply_compressed(const Product& product) {
  constexpr auto kTiles = tiles_by_height<kFormat>(std::make_integer_sequence<int, kMostRows>());
  const RowBlock& a = product.left;
  const Output& how = product.out;
  const Rows<float> out = how.out.floats();
  const int64_t rows = a.rows();
  const int64_t columns = product.right.columns;
  auto* const groups = reinterpret_cast<GroupFor<kFormat>*>(product.scratch);
  const int64_t count = ceil_div(a.length, kGroup);
  for (int64_t row = 0; row < rows; row += kMostRows)
    fill_tile(a, {row, std::min(row + kMostRows, rows)}, groups + (row * count));

  HWY_ALIGN float totals[kMostRows * kPanelWidth];
  for (int64_t column = 0; column < columns; column += kPanelWidth) {
    for (int64_t row = 0; row < rows; row += kMostRows) {
      const int64_t height = std::min<int64_t>(kMostRows, rows - row);
      kTiles[height - 1](groups + (row * count), product.right.at<uint16_t>(column), count, totals);
      for_vectors(std::min(kPanelWidth, columns - column), [&](int64_t i, auto access) TRACEFOLD_INLINE {
        const Vec scale = how.scales != nullptr ? load(how.scales + column + i) : splat(1);
        const Vec shift = how.bias != nullptr ? load(how.bias + column + i) : splat(0);
        for (int64_t r = 0; r < height; ++r)
          access.put(hn::MulAdd(load(totals + (r * kPanelWidth) + i), scale, shift), out[row + r] + column + i);
      });
    }
  }
  finish(how.epilogue(), out, rows, columns);
}

int64_t floats_of_groups(int64_t length) {
  static_assert(sizeof(RoundedGroup) <= kGroup * sizeof(float));
  return round_up(length, kGroup);
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// The four rows differ only in the format, and in whether the input is rounded to pairs of 16 bits.
#define TRACEFOLD_COMPRESSED(label, format, depth, most_error)                                               \
  TRACEFOLD_MICRO_KERNEL(label, .weight = (format), .arithmetic = (depth) == 2 ? "scaled int16" : "float32", \
                         .unit_bytes = 2, .panel_width = kPanelWidth, .last_width_step = kPanelWidth,        \
                         .tile_rows = kMostRows, .row_step = kMostRows, .input_bytes = 4 / (depth),          \
                         .depth_of_lane = (depth), .rate = (depth) * kLanes, .error = (most_error),          \
                         .scratch_floats = floats_of_groups, .multiply = multiply_compressed<format>)
TRACEFOLD_COMPRESSED(bf16_weights, Bf16, 1, 1e-6)
TRACEFOLD_COMPRESSED(f16_weights, F16, 1, 1e-6)
TRACEFOLD_COMPRESSED(int8_weights, I8InGroups, 2, 1e-4)
TRACEFOLD_COMPRESSED(int4_weights, I4InGroups, 2, 1e-4)
