// What all kernels share. Highway includes this once for each instruction set, hence the guard that toggles.
#if defined(TRACEFOLD_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TRACEFOLD_VECTORS_INL_H
#undef TRACEFOLD_VECTORS_INL_H
#else
#define TRACEFOLD_VECTORS_INL_H
#endif

#include <tracefold/runtime/kernels/kernels.h>

#include <hwy/highway.h>

#include <numbers>

// Registers hold arrays of vectors only if every index is a constant and every helper is inlined.
#define TRACEFOLD_UNROLL _Pragma("GCC unroll 32")
#define TRACEFOLD_INLINE __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
using Vec = hn::Vec<Tag>;

inline constexpr int64_t kLanes = hn::MaxLanes(Tag());
inline constexpr int kPanelVectors =
    HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;  // With 32 registers, or 16.
inline constexpr int64_t kPanelWidth = kPanelVectors * kLanes;

HWY_INLINE Vec splat(float x) { return hn::Set(Tag(), x); }
HWY_INLINE Vec load(const float* from) { return hn::LoadU(Tag(), from); }
HWY_INLINE void store(Vec x, float* to) { hn::StoreU(x, Tag(), to); }

/// Access to a whole vector.
struct Whole {
  HWY_INLINE static Vec get(const float* from) { return load(from); }
  HWY_INLINE static Vec get_or(Vec /*filler*/, const float* from) { return load(from); }
  HWY_INLINE static void put(Vec x, float* to) { store(x, to); }
};

/// Access to the first lanes only.
struct Part {
  size_t count;

  HWY_INLINE Vec get(const float* from) const { return hn::LoadN(Tag(), from, count); }
  HWY_INLINE Vec get_or(Vec filler, const float* from) const { return hn::LoadNOr(filler, Tag(), from, count); }
  HWY_INLINE void put(Vec x, float* to) const { hn::StoreN(x, Tag(), to, count); }
};

/// Calls `body(index, access)` for each vector of a row.
HWY_INLINE void for_vectors(int64_t count, const auto& body) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, Whole());
  if (i < count) body(i, Part{static_cast<size_t>(count - i)});
}

/// The same, for a body that may compute an element twice: the last vector overlaps the one before it.
HWY_INLINE void for_overlapping_vectors(int64_t count, const auto& body) {
  if (count < kLanes) return body(0, Part{static_cast<size_t>(count)});
  for (int64_t i = 0; i < count; i += kLanes) body(std::min(i, count - kLanes), Whole());
}

// These keep a NaN in x. On x86 the instructions return their second operand if either is NaN.
HWY_INLINE Vec at_least(Vec x, Vec bound) {
  return HWY_ARCH_X86 ? hn::Max(bound, x) : hn::IfThenElse(hn::Lt(x, bound), bound, x);
}
HWY_INLINE Vec at_most(Vec x, Vec bound) {
  return HWY_ARCH_X86 ? hn::Min(bound, x) : hn::IfThenElse(hn::Gt(x, bound), bound, x);
}
HWY_INLINE Vec clamp(Vec x, Vec min, Vec max) { return at_most(at_least(x, min), max); }

/// Coefficients from the highest power down.
HWY_INLINE Vec polynomial(Vec x, float highest, auto... rest) {
  Vec sum = splat(highest);
  ((sum = hn::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

/// 2^(x + kShift) for x + kShift in [-127, 128], whose ends give 0 and infinity. The relative error is under 2e-7.
template <int kShift = 0>
HWY_INLINE Vec exp2_in_range(Vec x) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits, here with the exponent's bias.
  const Vec magic = splat(0x1.8p23F + 127 + kShift);
  const Vec shifted = hn::Add(x, magic);
  const Vec fraction = hn::Sub(x, hn::Sub(shifted, magic));
  const Vec power = hn::BitCast(Tag(), hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<Tag>(), shifted)));
  return hn::Mul(
      power, polynomial(fraction, 0.00132647387F, 0.00967151667F, 0.0555073375F, 0.24022242F, 0.693146978F, 1.0F));
}

inline constexpr float kLog2E = std::numbers::log2e_v<float>;

/// 2^32 * 2^x for x up to 96. A later product takes the factor off, and rounds to a denormal where ATen has one.
HWY_INLINE Vec lifted_exp2(Vec x) { return exp2_in_range<32>(at_least(x, splat(-127 - 32))); }

/// A clamp with its bounds in registers.
class Bounds {
 public:
  HWY_INLINE explicit Bounds(const Activation& activation)
      : min_(splat(activation.min)), max_(splat(activation.max)) {}
  HWY_INLINE Vec operator()(Vec x) const { return clamp(x, min_, max_); }

 private:
  Vec min_;
  Vec max_;
};

/// Keeps the compiler from loading the vector again for each of its uses.
HWY_INLINE Vec in_register(Vec x) {
#if HWY_ARCH_X86
  asm("" : "+v"(x.raw));
#endif
  return x;
}

/// `sum += a * b`, in place. Left to itself, GCC moves the sums of an unrolled loop from register to register.
HWY_INLINE void accumulate(Vec& sum, Vec a, Vec b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

/// The part of an epilogue that is cheap enough to run in registers. If it is not all, nothing runs there.
class QuickEpilogue {
 public:
  explicit QuickEpilogue(const Epilogue& epilogue)
      : whole_(&epilogue),
        is_all_(epilogue.first == Activation() && epilogue.last.kind == Activation::Kind::Clamp),
        quick_(is_all_ ? epilogue : Epilogue()) {}

  const Rows<const float>& addend() const { return quick_.addend; }
  HWY_INLINE Bounds bounds() const { return Bounds(quick_.last); }

  /// Does the rest, for results that were stored. `row` is the place of the first among the addend's rows.
  void finish_stored(Rows<float> values, int64_t row, int64_t rows, int64_t columns) const {
    if (!is_all_) finish(whole_->from(row), values, rows, columns);
  }

 private:
  const Epilogue* whole_;
  bool is_all_;
  Epilogue quick_;
};

}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
