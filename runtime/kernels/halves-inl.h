// Floats that are stored in 16 bits. Highway includes this once for each instruction set.
#if defined(TRACEFOLD_HALVES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TRACEFOLD_HALVES_INL_H
#undef TRACEFOLD_HALVES_INL_H
#else
#define TRACEFOLD_HALVES_INL_H
#endif

#include <tracefold/runtime/kernels/vectors-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {

using UnitTag = hn::Rebind<uint16_t, Tag>;

template <class Half>
HWY_INLINE Vec widen_halves(hn::Vec<UnitTag> units) {
  return hn::PromoteTo(Tag(), hn::BitCast(hn::Rebind<Half, Tag>(), units));
}

/// A vector's units, each as one float.
template <class Half>
HWY_INLINE Vec load_halves(const uint16_t* units, Whole /*access*/ = {}) {
  return widen_halves<Half>(hn::LoadU(UnitTag(), units));
}

template <class Half>
HWY_INLINE Vec load_halves(const uint16_t* units, Part access) {
  return widen_halves<Half>(hn::LoadN(UnitTag(), units, access.count));
}

}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
