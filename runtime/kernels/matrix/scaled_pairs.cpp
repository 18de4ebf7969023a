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

// Rounding adds at most 8 to either length.
constexpr float kRowLength = 32750;
constexpr float kColumnLength = 65500;
static_assert((double{kRowLength} + 9) * (double{kColumnLength} + 9) < INT32_MAX && kScaledBlock <= 256);

constexpr int64_t kShareThatMatters = 8;
constexpr float kLeastGain = 0x1p-60F;  // No usual input times it is a denormal.
constexpr float kTiny = 0x1p-100F;
constexpr float kLeastLength = 0x1p-47F;  // Of a block whose squares can be summed.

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
  const Vec step = hn::Max(hn::Div(hn::Sqrt(squares), splat(kColumnLength)), hn::Div(peak, splat(kRowLength)));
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
    for (int64_t k = 0; k < depth; k += kScaledBlock, units = units.from(kUnitsOfScaledBlock))
      zeros = hn::Add(
          zeros, round_block(floats.from(k), weight.gains + k, std::min(kScaledBlock, depth - k), largest, units));
    const auto has_weights = hn::RebindMask(SumTag(), hn::Gt(largest, splat(kTiny)));
    return hn::ReduceMax(SumTag(), hn::IfThenElseZero(has_weights, zeros)) <= ceil_div(live, kShareThatMatters);
  });
}

// For a block in which few elements keep their bits.
HWY_NOINLINE bool loses_nothing(const float* x, const float* gains, int64_t count, int64_t kept, float length) {
  size_t nonzeros = 0;
  Vec ignored = splat(0);
  for_vectors(count, [&](int64_t i, auto access) TRACEFOLD_INLINE {
    nonzeros +=
        hn::CountTrue(Tag(), hn::And(hn::Ne(access.get(x + i), splat(0)), hn::Ne(load(gains + i), splat(0))));
    const Vec value = hn::Mul(access.get(x + i), hn::Min(load(gains + i), splat(0)));
    ignored = hn::MulAdd(value, value, ignored);
  });
  if (length < kLeastLength) return nonzeros == 0;
  return std::cmp_greater_equal(kShareThatMatters * kept, nonzeros) ||
         2 * hn::ReduceSum(Tag(), ignored) < length * length;
}

// Returns whether the block is fit.
HWY_INLINE bool round_row(const float* x, const float* gains, int64_t count, bool may_be_peaked, int16_t* pairs,
                          float& scale) {
  constexpr int16_t kLeastOfEightBits = 128;
  Vec squares[2] = {splat(kTiny / 2), splat(kTiny / 2)};
  for_vector_pairs(x, gains, count, [&](int64_t /*first*/, Vec low, Vec high) TRACEFOLD_INLINE {
    squares[0] = hn::MulAdd(low, low, squares[0]);
    squares[1] = hn::MulAdd(high, high, squares[1]);
  });
  const Vec sum = hn::SumOfLanes(Tag(), hn::Add(squares[0], squares[1]));
  const float length = hn::GetLane(hn::Sqrt(hn::ResizeBitCast(hn::CappedTag<float, 1>(), sum)));
  scale = length * (1 / kRowLength);
  const Vec inverse = splat(kRowLength / length);
  size_t bits = 0;
  for_vector_pairs(x, gains, count, [&](int64_t first, Vec low, Vec high) TRACEFOLD_INLINE {
    const Pairs rounded = hn::OrderedDemote2To(PairTag(), nearest(low, inverse), nearest(high, inverse));
    hn::StoreU(rounded, PairTag(), pairs + first);
    bits += hn::CountTrue(PairTag(), hn::Gt(hn::Abs(rounded), hn::Set(PairTag(), kLeastOfEightBits - 1)));
  });
  const auto kept = static_cast<int64_t>(bits);
  return std::isfinite(length) && (may_be_peaked || (kShareThatMatters * kept >= count && length >= kLeastLength) ||
                                   loses_nothing(x, gains, count, kept, length));
}

void prepare_rows_for(const RowsToPrepare& job) {
  const RowBlock& a = job.rows;
  const Rows<float> blocks{job.scratch, scaled_row_stride(job.units)};
  for (int64_t row = 0; row < a.rows(); ++row) {
    float largest_scale = 0;
    for_stretches<kScaledBlock>(a, row, [&](int64_t first, const float* x, int64_t count) TRACEFOLD_INLINE {
      float* block = blocks[(first / kScaledBlock * a.rows()) + row];
      if (!round_row(x, job.gains + first, count, job.may_be_peaked, reinterpret_cast<int16_t*>(block),
                     block[blocks.stride - 1]))
        job.is_unfit[row] = true;
      largest_scale = std::max(largest_scale, block[blocks.stride - 1]);
    });
    // Blocks that are too short to be measured must then be nothing beside the longest.
    if (job.may_be_peaked && largest_scale < kLeastLength) job.is_unfit[row] = true;
  }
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
    .cycles_of_vector = 5,
    .cycles_of_row = 25};

}  // namespace tracefold::kernels
#endif
