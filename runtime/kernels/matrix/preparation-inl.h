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

/// Calls `visit(first, x, count)` for the floats of a row, `kMost` at a time. They are copied only where they span
/// several segments.
template <int64_t kMost>
HWY_INLINE void for_stretches(const RowBlock& a, int64_t row, const auto& visit) {
  HWY_ALIGN float joined[kMost + kLanes];
  for (int64_t first = 0, segment = 0, place = 0; first < a.depth(); first += kMost) {
    const int64_t count = std::min(kMost, a.depth() - first);
    const float* x = joined;
    for (int64_t done = 0; done < count;) {
      const int64_t part = std::min(count - done, a.length - place);
      const float* from = a.find<float>(row, segment) + place;
      if (part == count) {
        x = from;
      } else {
        for_vectors(
            part, [&](int64_t i, auto access) TRACEFOLD_INLINE { store(access.get(from + i), joined + done + i); });
      }
      done += part;
      place = place + part < a.length ? place + part : 0;
      segment += place == 0 ? 1 : 0;
    }
    visit(first, x, count);
  }
}

/// Calls `visit(first, low, high)` for each two vectors of `x`, which are filled up with zeros. If there are
/// `gains`, they are multiplied by those.
template <class Gains>
HWY_INLINE void for_vector_pairs(const float* x, Gains gains, int64_t count, const auto& visit) {
  const auto get = [&](int64_t i, auto access) TRACEFOLD_INLINE {
    if constexpr (std::is_null_pointer_v<Gains>) {
      return access.get(x + i);
    } else {
      return hn::Mul(access.get(x + i), load(gains + i));
    }
  };
  int64_t i = 0;
  for (; i + (2 * kLanes) <= count; i += 2 * kLanes) visit(i, get(i, Whole()), get(i + kLanes, Whole()));
  if (const auto rest = static_cast<size_t>(count - i); rest > kLanes) {
    visit(i, get(i, Whole()), get(i + kLanes, Part{rest - kLanes}));
  } else if (rest > 0) {
    visit(i, get(i, Part{rest}), splat(0));
  }
}

}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
