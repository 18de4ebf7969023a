#include <tracefold/runtime/kernels/matrix/scaled_pairs.h>

#include <tracefold/runtime/kernels/targets.h>

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/matrix/scaled_pairs.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/matrix/preparation-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

// Rounding adds at most 8 to a block's length.
constexpr float kLength = 46300;
constexpr float kMostElement = 32750;
static_assert((double{kLength} + 9) * (double{kLength} + 9) < INT32_MAX && kScaledBlock <= 256);

constexpr int64_t kShareThatMatters = 8;
constexpr float kLeastGain = 0x1p-60F;       // No usual input times it is a denormal.
constexpr float kMostColumnScale = 0x1p96F;  // Any sum times it is finite.
constexpr float kTiny = 0x1p-100F;
constexpr float kLeastLength = 0x1p-47F;     // Of a block whose squares can be summed.
constexpr float kShortestLength = 0x1p-53F;  // A shorter block counts as zeros.

// What a column is divided by, so that it counts as much as any other.
HWY_INLINE Vec divisor_for(Vec largest) { return hn::Max(largest, splat(0x1p-70F)); }

bool is_live(float gain) { return gain != 0; }

// Adds one panel to each input's sum of squares, and to its least magnitude. A column of zeros does not count.
void measure_inputs(Rows<const float> floats, int64_t vectors, int64_t depth, float* squares, float* least) {
  constexpr float kLift = 0x1p50F;
  Vec factors[kPanelVectors];
  Vec floors[kPanelVectors];
  for (int64_t v = 0; v < vectors; ++v) {
    const Vec largest = largest_of_columns(floats.from(0, v * kLanes), depth);
    factors[v] = hn::Div(splat(kLift), divisor_for(largest));
    floors[v] = hn::IfThenZeroElse(hn::Gt(largest, splat(kTiny)), splat(kLift));
  }
  for (int64_t k = 0; k < depth; ++k) {
    Vec sum = splat(0);
    Vec low = splat(least[k]);
    for (int64_t v = 0; v < vectors; ++v) {
      const Vec value = hn::Mul(load(floats[k] + (v * kLanes)), factors[v]);
      sum = hn::MulAdd(value, value, sum);
      low = hn::Min(low, hn::Max(hn::Abs(value), floors[v]));
    }
    squares[k] += hn::ReduceSum(Tag(), sum);
    least[k] = hn::ReduceMin(Tag(), low);
  }
}

// The largest gain is 1. False if a weight is not finite, or if the gains are too far apart.
bool find_gains(const WeightToRound& weight) {
  const int64_t depth = weight.float_layout.units;
  const int64_t columns = weight.layout.columns;
  float* gains = weight.gains;
  float* least = gains + depth + kLanes;
  std::fill_n(gains, depth + kLanes, 0);
  std::fill_n(least, depth + kLanes, std::numeric_limits<float>::max());
  for (int64_t column = 0; column < columns; column += kPanelWidth)
    measure_inputs(floats_from(weight, column), ceil_div(std::min(kPanelWidth, columns - column), kLanes), depth,
                   gains, least);
  if (!std::all_of(gains, gains + depth, [](float squares) { return std::isfinite(squares); })) return false;

  const Vec longest = splat(std::sqrt(std::max(*std::max_element(gains, gains + depth), 1.0F)));
  // Random weights come so near to zero for one input in twenty.
  const Vec negligible = splat(1 / (16 * std::pow(static_cast<float>(columns), 1.5F)));
  for (int64_t k = 0; k < depth; k += kLanes) {
    const Vec length = hn::Sqrt(load(gains + k));
    const Vec gain = hn::Div(length, longest);
    store(hn::IfThenElse(hn::Gt(load(least + k), hn::Mul(length, negligible)), gain, hn::Neg(gain)), gains + k);
  }
  return std::none_of(gains, gains + depth,
                      [](float gain) { return is_live(gain) && std::abs(gain) < kLeastGain; });
}

// One block of a vector of columns. Returns how many weights of live inputs have become zero in each.
HWY_INLINE Sums round_block(Rows<const float> floats, const float* gains, int64_t count, Vec largest,
                            Rows<int32_t> units) {
  HWY_ALIGN float inverse_gains[kScaledBlock];
  for (int64_t k = 0; k < count; k += kLanes)
    store(hn::IfThenZeroElse(hn::Eq(load(gains + k), splat(0)), hn::Div(splat(1), load(gains + k))),
          inverse_gains + k);
  const Vec factor = hn::Div(splat(1), divisor_for(largest));
  const auto value = [&](int64_t k) TRACEFOLD_INLINE {
    return hn::Mul(hn::Mul(load(floats[k]), factor), splat(inverse_gains[k]));
  };
  Vec squares = splat(kTiny);
  Vec peak = splat(0);
  for (int64_t k = 0; k < count; ++k) {
    squares = hn::Add(squares, hn::Mul(value(k), value(k)));
    peak = hn::Max(peak, hn::Abs(value(k)));
  }
  const Vec step = hn::Max(hn::Div(hn::Sqrt(squares), splat(kLength)), hn::Div(peak, splat(kMostElement)));
  store_sums(hn::BitCast(SumTag(), hn::Mul(step, divisor_for(largest))), units[0]);

  const Vec inverse = hn::Div(splat(1), step);
  Sums zeros = hn::Zero(SumTag());
  const auto integer = [&](int64_t k) TRACEFOLD_INLINE {
    if (k == count) return hn::Zero(SumTag());
    const Sums rounded = nearest(value(k), inverse);
    if (is_live(gains[k])) zeros = hn::Sub(zeros, hn::VecFromMask(SumTag(), hn::Eq(rounded, hn::Zero(SumTag()))));
    return rounded;
  };
  for (int64_t k = 0; k < count; k += 2)
    store_sums(hn::Or(hn::And(integer(k), hn::Set(SumTag(), 0xFFFF)), hn::ShiftLeft<16>(integer(k + 1))),
               units[1 + (k / 2)]);
  return zeros;
}

bool round_weight_for(const WeightToRound& weight) {
  if (!find_gains(weight)) return false;
  const int64_t depth = weight.float_layout.units;
  const int64_t live = std::count_if(weight.gains, weight.gains + depth, is_live);
  return for_vectors_of_columns(weight, [&](Rows<const float> floats, Rows<int32_t> units) TRACEFOLD_INLINE {
    const Vec largest = largest_of_columns(floats, depth);
    Sums zeros = hn::Zero(SumTag());
    for (int64_t k = 0; k < depth; k += kScaledBlock, units = units.from(kUnitsOfScaledBlock)) {
      zeros = hn::Add(
          zeros, round_block(floats.from(k), weight.gains + k, std::min(kScaledBlock, depth - k), largest, units));
      if (!hn::AllTrue(Tag(), hn::Lt(load(reinterpret_cast<const float*>(units[0])), splat(kMostColumnScale))))
        return false;
    }
    const auto has_weights = hn::RebindMask(SumTag(), hn::Gt(largest, splat(kTiny)));
    return hn::ReduceMax(SumTag(), hn::IfThenElseZero(has_weights, zeros)) <= ceil_div(live, kShareThatMatters);
  });
}

// For a block in which few elements keep their bits.
HWY_NOINLINE bool loses_nothing(const RowsToPrepare& job, int64_t row, Range terms, int64_t kept, float length) {
  size_t nonzeros = 0;
  Vec ignored = splat(0);
  for_parts(job.rows, terms, [&](int64_t segment, int64_t place, Range part) TRACEFOLD_INLINE {
    if (job.rows.is_outside(row, segment)) return;
    const float* x = job.rows.find<float>(row, segment) + place;
    for_vectors(part.size(), [&](int64_t i, auto access) TRACEFOLD_INLINE {
      const Vec gain = load(job.gains + part.begin + i);
      nonzeros += hn::CountTrue(Tag(), hn::And(hn::Ne(access.get(x + i), splat(0)), hn::Ne(gain, splat(0))));
      const Vec value = hn::Mul(access.get(x + i), hn::Min(gain, splat(0)));
      ignored = hn::MulAdd(value, value, ignored);
    });
  });
  if (length < kLeastLength) return nonzeros == 0;
  return std::cmp_greater_equal(kShareThatMatters * kept, nonzeros) ||
         2 * hn::ReduceSum(Tag(), ignored) < length * length;
}

// Rows are measured four at a time, since one alone would wait for its sums, its root and its quotient.
constexpr int64_t kRowsAtOnce = 4;

// One block of each, times the gains, and filled up with zeros.
using Blocks = std::array<std::array<float, kScaledBlock + (2 * kLanes)>, kRowsAtOnce>;

// Returns the sums of their squares. If there are too few rows, the last is repeated.
HWY_INLINE std::array<float, kRowsAtOnce> apply_gains(const RowsToPrepare& job, Range rows, Range terms,
                                                      Blocks& blocks) {
  Vec squares[kRowsAtOnce] = {splat(0), splat(0), splat(0), splat(0)};
  for_parts(job.rows, terms, [&](int64_t segment, int64_t place, Range part) TRACEFOLD_INLINE {
    const float* from[kRowsAtOnce];
    TRACEFOLD_UNROLL for (int r = 0; r < kRowsAtOnce; ++r) from[r] =
        job.rows.find<float>(std::min(rows.begin + r, rows.end - 1), segment) + place;
    for_vectors(part.size(), [&, gains = job.gains + part.begin](int64_t i, auto access) TRACEFOLD_INLINE {
      const Vec gain = load(gains + i);
      TRACEFOLD_UNROLL for (int r = 0; r < kRowsAtOnce; ++r) {
        const Vec value = hn::Mul(access.get(from[r] + i), gain);
        store(value, blocks[r].data() + (part.begin - terms.begin) + i);
        squares[r] = hn::MulAdd(value, value, squares[r]);
      }
    });
  });
  for (int64_t i = terms.size(); i < round_up(terms.size(), 2 * kLanes); i += kLanes) {
    TRACEFOLD_UNROLL for (auto& block : blocks) store(splat(0), block.data() + i);
  }
  return sum_each(squares);
}

// Calls `visit(magnitudes)` for each vector of them. An element that does not fit saturates.
HWY_INLINE void round_to_pairs(std::span<const float> values, float factor, float* block, const auto& visit) {
  const int64_t count = std::ssize(values);
  HWY_UNROLL(2)
  for (int64_t i = 0; i < count; i += 2 * kLanes) {
    const Pairs rounded = hn::OrderedDemote2To(PairTag(), nearest(load(values.data() + i), splat(factor)),
                                               nearest(load(values.data() + i + kLanes), splat(factor)));
    hn::StoreU(rounded, PairTag(), reinterpret_cast<int16_t*>(block) + i);
    visit(hn::Abs(rounded));
  }
}

struct Rounded {
  float length;  // Of the integers.
  int64_t kept;  // How many have eight bits.
};

// The full length is too much for a block in which one element has most of it.
HWY_INLINE Rounded round_row(std::span<const float> values, float inverse_length, bool may_be_peaked,
                             float* block) {
  constexpr int16_t kLeastOfEightBits = 128;
  const hn::RebindToUnsigned<PairTag> magnitudes;
  Pairs kept = hn::Zero(PairTag());
  auto largest = hn::Zero(magnitudes);
  if (!may_be_peaked) {
    round_to_pairs(values, kLength * inverse_length, block, [&](Pairs sizes) TRACEFOLD_INLINE {
      kept = hn::Sub(kept, hn::VecFromMask(PairTag(), hn::Gt(sizes, hn::Set(PairTag(), kLeastOfEightBits - 1))));
      largest = hn::Max(largest, hn::BitCast(magnitudes, sizes));
    });
  }
  const bool fits = !may_be_peaked && hn::AllTrue(magnitudes, hn::Lt(largest, hn::Set(magnitudes, INT16_MAX)));
  if (!fits) round_to_pairs(values, kMostElement * inverse_length, block, [](Pairs /*sizes*/) TRACEFOLD_INLINE {});
  return {fits ? kLength : kMostElement, hn::ReduceSum(PairTag(), kept)};
}

void prepare_some_rows(const RowsToPrepare& job, Range rows) {
  const Rows<float> prepared{job.scratch, scaled_row_stride(job.units)};
  const int64_t depth = job.rows.depth();
  HWY_ALIGN Blocks blocks;  // NOLINT(*-member-init): each use fills what it reads.
  std::array<float, kRowsAtOnce> longest{};
  for (int64_t first = 0; first < depth; first += kScaledBlock) {
    const Range terms{first, std::min(first + kScaledBlock, depth)};
    const std::array<float, kRowsAtOnce> squares = apply_gains(job, rows, terms, blocks);
    const auto lengths = hn::Sqrt(hn::LoadU(QuadTag(), squares.data()));
    const auto inverses = hn::Div(hn::Set(QuadTag(), 1), hn::Max(lengths, hn::Set(QuadTag(), kShortestLength)));
    for (int64_t r = 0; r < rows.size(); ++r) {
      const int64_t row = rows.begin + r;
      const float length = hn::ExtractLane(lengths, r);
      float* block = prepared[(first / kScaledBlock * job.rows.rows()) + row];
      const auto [rounded_length, kept] = round_row(std::span(blocks[r]).first(terms.size()),
                                                    hn::ExtractLane(inverses, r), job.may_be_peaked, block);
      block[prepared.stride - 1] = length < kShortestLength ? 0 : length / rounded_length;
      longest[r] = std::max(longest[r], length);
      const bool is_plainly_fit =
          job.may_be_peaked || (kShareThatMatters * kept >= terms.size() && length >= kLeastLength);
      if (!std::isfinite(length) || !(is_plainly_fit || loses_nothing(job, row, terms, kept, length)))
        job.is_unfit[row] = true;
    }
  }
  // Blocks that are too short to be measured must be nothing beside the longest.
  for (int64_t r = 0; r < rows.size() && job.may_be_peaked; ++r) {
    if (longest[r] < kLeastLength * kMostElement) job.is_unfit[rows.begin + r] = true;
  }
}

void prepare_rows_for(const RowsToPrepare& job) {
  for (int64_t row = 0; row < job.rows.rows(); row += kRowsAtOnce)
    prepare_some_rows(job, {row, std::min(row + kRowsAtOnce, job.rows.rows())});
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(round_weight_for);
HWY_EXPORT(prepare_rows_for);

const Preparation kScaledPairs{
    .units = [](int64_t depth) { return ceil_div(depth, kScaledBlock) + ceil_div(depth, 2); },
    .row_floats = [](int64_t units) { return ceil_div(units, kUnitsOfScaledBlock) * scaled_row_stride(units); },
    .round_weight = [](const WeightToRound& weight) { return HWY_DYNAMIC_DISPATCH(round_weight_for)(weight); },
    .prepare_rows = [](const RowsToPrepare& rows) { HWY_DYNAMIC_DISPATCH(prepare_rows_for)(rows); },
    .cycles_of_vector = 3.5,
    .cycles_of_row = 15};

}  // namespace tracefold::kernels
#endif
