// The operands of a matrix unit; see matrix_unit.h. Its instructions flush denormals, and splitting an infinity
// would give NaN, so floats near either end of their range are unfit.
#include <tracefold/runtime/kernels/matrix/matrix_unit.h>
#include <tracefold/runtime/kernels/targets.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/matrix/unit_operands.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/matrix/preparation-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kStepFloats = 2 * kUnitSide;

using WordTag = hn::RebindToUnsigned<Tag>;
using HalfTag = hn::Repartition<uint16_t, Tag>;

bool is_fit(Sums magnitudes) {
  const auto largest = std::bit_cast<float>(hn::ReduceMax(SumTag(), magnitudes));
  return largest == 0 || (largest > 0x1p-100F && largest < 0x1p126F);
}

// The upper half of each is the nearest bfloat16.
HWY_INLINE auto rounded(Vec x) { return hn::Add(hn::BitCast(WordTag(), x), hn::Set(WordTag(), 0x8000)); }

// What that has lost.
HWY_INLINE Vec rest_of(Vec x) {
  return hn::Sub(x, hn::BitCast(Tag(), hn::And(rounded(x), hn::Set(WordTag(), 0xFFFF0000))));
}

template <int kPieces>
bool round_weight(const WeightToRound& weight) {
  const int64_t depth = weight.float_layout.units;
  Sums largest = hn::Zero(SumTag());
  for_vectors_of_columns(weight, [&](Rows<const float> floats, Rows<int32_t> units) TRACEFOLD_INLINE {
    for (int64_t k = 0; k < round_up(depth, kStepFloats); k += 2) {
      Vec even = k < depth ? load(floats[k]) : splat(0);
      Vec odd = k + 1 < depth ? load(floats[k + 1]) : splat(0);
      largest = hn::Max(largest, hn::Max(magnitude_bits(even), magnitude_bits(odd)));
      TRACEFOLD_UNROLL for (int piece = 0; piece < kPieces; ++piece, even = rest_of(even), odd = rest_of(odd)) {
        const auto pairs = hn::OddEven(hn::BitCast(HalfTag(), rounded(odd)),
                                       hn::BitCast(HalfTag(), hn::ShiftRight<16>(rounded(even))));
        store_sums(hn::BitCast(SumTag(), pairs),
                   units[(((k / kStepFloats * kPieces) + piece) * kUnitSide) + (k % kStepFloats / 2)]);
      }
    }
    return true;
  });
  return is_fit(largest);
}

// These terms of a row. They are copied to `joined` only if they span several segments.
HWY_INLINE const float* side_by_side(const RowBlock& a, int64_t row, Range terms, float* joined) {
  const float* found = joined;
  for_parts(a, terms, [&](int64_t segment, int64_t place, Range part) TRACEFOLD_INLINE {
    const float* from = a.find<float>(row, segment) + place;
    if (part.size() == terms.size()) {
      found = from;
      return;
    }
    float* to = joined + (part.begin - terms.begin);
    for_vectors(part.size(), [&](int64_t i, auto access) TRACEFOLD_INLINE { store(access.get(from + i), to + i); });
  });
  return found;
}

// Calls `visit(first, low, high)` for each two vectors of `x`, which are filled up with zeros.
HWY_INLINE void for_vector_pairs(const float* x, int64_t count, const auto& visit) {
  int64_t i = 0;
  for (; i + (2 * kLanes) <= count; i += 2 * kLanes) visit(i, load(x + i), load(x + i + kLanes));
  if (const auto rest = static_cast<size_t>(count - i); rest > kLanes) {
    visit(i, load(x + i), Part{rest - kLanes}.get(x + i + kLanes));
  } else if (rest > 0) {
    visit(i, Part{rest}.get(x + i), splat(0));
  }
}

template <int kPieces>
void round_rows(const RowsToPrepare& job) {
  constexpr int64_t kStretch = 16 * kStepFloats;
  const RowBlock& a = job.rows;
  const Rows<uint16_t> rows{reinterpret_cast<uint16_t*>(job.scratch), unit_row_stride(job.units) / 2};
  HWY_ALIGN float joined[kStretch + kLanes];
  for (int64_t row = 0; row < a.rows(); ++row) {
    Sums largest = hn::Zero(SumTag());
    const auto put = [&, halves = rows[row]](int64_t k, Vec low, Vec high) TRACEFOLD_INLINE {
      largest = hn::Max(largest, hn::Max(magnitude_bits(low), magnitude_bits(high)));
      uint16_t* to = halves + k + ((kPieces - 1) * (k & -kStepFloats));  // NOLINT(*-signed-bitwise)
      TRACEFOLD_UNROLL for (int piece = 0; piece < kPieces; ++piece, low = rest_of(low), high = rest_of(high))
          hn::StoreU(
              hn::ConcatOdd(HalfTag(), hn::BitCast(HalfTag(), rounded(high)), hn::BitCast(HalfTag(), rounded(low))),
              HalfTag(), to + (piece * kStepFloats));
    };
    for (int64_t first = 0; first < a.depth(); first += kStretch) {
      const Range terms{first, std::min(first + kStretch, a.depth())};
      for_vector_pairs(side_by_side(a, row, terms, joined), terms.size(),
                       [&](int64_t i, Vec low, Vec high) TRACEFOLD_INLINE { put(first + i, low, high); });
    }
    for (int64_t k = round_up(a.depth(), 2 * kLanes); k % kStepFloats != 0; k += 2 * kLanes)
      put(k, splat(0), splat(0));
    if (!is_fit(largest)) job.is_unfit[row] = true;
  }
}

bool round_weight_for(const WeightToRound& weight, bool splits) {
  return splits ? round_weight<2>(weight) : round_weight<1>(weight);
}

void round_rows_for(const RowsToPrepare& job, bool splits) { splits ? round_rows<2>(job) : round_rows<1>(job); }

// The segments are all that the weight has, in its order. Bytes between and after them meet zeros, so a copy may
// run over.
void gather_bytes_for(const RowsToPrepare& job) {
  const hn::Repartition<uint8_t, Tag> bytes;
  const RowBlock& a = job.rows;
  const Rows<uint8_t> rows{reinterpret_cast<uint8_t*>(job.scratch), unit_row_stride(job.units)};
  for (int64_t row = 0; row < a.rows(); ++row) {
    for (int64_t segment = 0; segment < std::ssize(a.segments); ++segment) {
      const auto* from = a.find<uint8_t>(row, segment);
      uint8_t* to = rows[row] + (4 * a.segments[segment].panel_row);
      for (int64_t i = 0; i < a.length; i += 4 * kLanes) hn::StoreU(hn::LoadU(bytes, from + i), bytes, to + i);
    }
  }
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {
namespace {

HWY_EXPORT(round_weight_for);
HWY_EXPORT(round_rows_for);
HWY_EXPORT(gather_bytes_for);

int64_t row_floats(int64_t units) { return unit_row_stride(units) / 4; }

template <int kPieces>
constexpr Preparation kHalves{
    .units = [](int64_t depth) { return kPieces * round_up(depth, 2 * kUnitSide) / 2; },
    .row_floats = row_floats,
    .round_weight =
        [](const WeightToRound& weight) { return HWY_DYNAMIC_DISPATCH(round_weight_for)(weight, kPieces == 2); },
    .prepare_rows = [](const RowsToPrepare& rows) { HWY_DYNAMIC_DISPATCH(round_rows_for)(rows, kPieces == 2); },
    .cycles_of_vector = 2 * kPieces,
    .cycles_of_row = 15};

constexpr Preparation kBytes{
    .units = [](int64_t depth) { return ceil_div(depth, 4); },
    .row_floats = row_floats,
    .prepare_rows = [](const RowsToPrepare& rows) { HWY_DYNAMIC_DISPATCH(gather_bytes_for)(rows); },
    .cycles_of_vector = 2,
    .cycles_of_row = 10};

}  // namespace

const Preparation& preparation_of(UnitOperands operands) {
  if (operands == UnitOperands::Bytes) return kBytes;
  return operands == UnitOperands::Bf16 ? kHalves<1> : kHalves<2>;
}

}  // namespace tracefold::kernels
#endif
