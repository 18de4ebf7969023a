// What the preparations of floats share. Highway includes this once for each instruction set, hence the guard that
// toggles.
#if defined(TRACEFOLD_PREPARATION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TRACEFOLD_PREPARATION_INL_H
#undef TRACEFOLD_PREPARATION_INL_H
#else
#define TRACEFOLD_PREPARATION_INL_H
#endif

#include <tracefold/runtime/kernels/bytes-inl.h>
#include <tracefold/runtime/kernels/matrix/preparation.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {

/// The integers nearest to the products, which must be small. Adding 1.5 * 2^23 leaves them in the low bits.
HWY_INLINE Sums nearest(Vec x, Vec factor) {
  const Vec magic = splat(0x1.8p23F);
  return hn::Sub(hn::BitCast(SumTag(), hn::MulAdd(x, factor, magic)), hn::BitCast(SumTag(), magic));
}

/// The order of these is that of magnitudes, with NaN above infinity.
HWY_INLINE Sums magnitude_bits(Vec x) { return hn::BitCast(SumTag(), hn::Abs(x)); }

/// For a vector of columns. NaN if any is.
HWY_INLINE Vec largest_of_columns(Rows<const float> floats, int64_t depth) {
  Sums largest = hn::Zero(SumTag());
  for (int64_t k = 0; k < depth; ++k) largest = hn::Max(largest, magnitude_bits(load(floats[k])));
  return hn::BitCast(Tag(), largest);
}

/// The rows of a panel, from this column on.
HWY_INLINE Rows<const float> floats_from(const WeightToRound& weight, int64_t column) {
  const Rows<const std::byte> bytes = units_of(weight.float_layout, weight.floats, column);
  return {reinterpret_cast<const float*>(bytes.data), bytes.stride / 4};
}

/// Calls `round(floats, units)` for each vector of columns, until it returns false. Columns that only the rounded
/// panels have are left as they are.
HWY_INLINE bool for_vectors_of_columns(const WeightToRound& weight, const auto& round) {
  for (int64_t column = 0; column < weight.layout.columns; column += kLanes) {
    const Rows<const std::byte> place = units_of(weight.layout, weight.panels, column);
    auto* units = reinterpret_cast<int32_t*>(weight.panels + (place.data - weight.panels));
    if (!round(floats_from(weight, column), Rows<int32_t>{units, place.stride / 4})) return false;
  }
  return true;
}

/// Calls `visit(segment, place, part)` for each part of a row's `terms` that lies in one segment, from that place
/// on.
HWY_INLINE void for_parts(const RowBlock& a, Range terms, const auto& visit) {
  int64_t segment = terms.begin < a.length ? 0 : terms.begin / a.length;
  for (int64_t first = terms.begin; first < terms.end; ++segment) {
    const int64_t end = std::min(terms.end, (segment + 1) * a.length);
    visit(segment, first - (segment * a.length), Range{first, end});
    first = end;
  }
}

}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
