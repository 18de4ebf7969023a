// What all kernels share. Highway includes this once for each instruction set, hence the guard that toggles.
#if defined(TRACEFOLD_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TRACEFOLD_VECTORS_INL_H
#undef TRACEFOLD_VECTORS_INL_H
#else
#define TRACEFOLD_VECTORS_INL_H
#endif

#include <tracefold/runtime/kernels/kernels.h>

#include <hwy/highway.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>
#include <tuple>
#include <utility>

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

/// Two floats, in the even and the odd lanes.
HWY_INLINE Vec splat_pair(const float* from) {
  double both = 0;
  std::memcpy(&both, from, sizeof(both));
  return hn::BitCast(Tag(), hn::Set(hn::Repartition<double, Tag>(), both));
}

HWY_INLINE Vec load(const float* from) { return hn::LoadU(Tag(), from); }
HWY_INLINE void store(Vec x, float* to) { hn::StoreU(x, Tag(), to); }

/// Access to a whole vector.
struct Whole {
  HWY_INLINE static Vec get(const float* from) { return load(from); }
  HWY_INLINE static Vec get_or(Vec /*filler*/, const float* from) { return load(from); }
  HWY_INLINE static void put(Vec x, float* to) { store(x, to); }
};

/// Stores fewer lanes than all, as a half, a quarter and so on.
template <class D>
HWY_INLINE void store_in_pieces(D /*d*/, hn::Vec<D> x, float* to, size_t count) {
  if constexpr (hn::MaxLanes(D()) > 1) {
    const hn::Half<D> half;
    auto rest = hn::LowerHalf(half, x);
    if ((count & hn::MaxLanes(half)) != 0) {
      hn::StoreU(std::exchange(rest, hn::UpperHalf(half, x)), half, to);
      to += hn::MaxLanes(half);
    }
    store_in_pieces(half, rest, to, count);
  }
}

/// Access to the first lanes only.
struct Part {
  size_t count;

  HWY_INLINE Vec get(const float* from) const { return hn::LoadN(Tag(), from, count); }
  HWY_INLINE Vec get_or(Vec filler, const float* from) const { return hn::LoadNOr(filler, Tag(), from, count); }
  // AVX2's masked store takes over 20 cycles on AMD's cores.
  HWY_INLINE void put(Vec x, float* to) const {
    if constexpr (HWY_TARGET == HWY_AVX2) {
      count < kLanes ? store_in_pieces(Tag(), x, to, count) : store(x, to);
    } else {
      hn::StoreN(x, Tag(), to, count);
    }
  }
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

// These keep a NaN in either.
HWY_INLINE Vec larger(Vec a, Vec b) { return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b)); }
HWY_INLINE Vec smaller(Vec a, Vec b) { return hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b)); }

/// Coefficients from the highest power down.
HWY_INLINE Vec polynomial(Vec x, float highest, auto... rest) {
  Vec sum = splat(highest);
  ((sum = hn::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

/// 2^x for x in [-0.5, 0.5]. The relative error is under 2e-7.
HWY_INLINE Vec exp2_of_fraction(Vec x) {
  return polynomial(x, 0.00132647387F, 0.00967151667F, 0.0555073375F, 0.24022242F, 0.693146978F, 1.0F);
}

/// 2^(x + kShift) for x + kShift in [-127, 128], whose ends give 0 and infinity.
template <int kShift = 0>
HWY_INLINE Vec exp2_in_range(Vec x) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits, here with the exponent's bias.
  const Vec magic = splat(0x1.8p23F + 127 + kShift);
  const Vec shifted = hn::Add(x, magic);
  const Vec fraction = hn::Sub(x, hn::Sub(shifted, magic));
  const Vec power = hn::BitCast(Tag(), hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<Tag>(), shifted)));
  return hn::Mul(power, exp2_of_fraction(fraction));
}

inline constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();
inline constexpr float kLog2E = std::numbers::log2e_v<float>;

/// The sum of a row of terms, which must be zero in the lanes beyond it. Four chains keep the adder busy, and
/// blocks keep the rounding error small.
HWY_INLINE float sum_of(int64_t count, const auto& term) {
  constexpr int64_t kStep = 4 * kLanes;
  constexpr int64_t kBlock = 16 * kStep;
  Vec total = splat(0);
  int64_t i = 0;
  while (i + kStep <= count) {
    Vec chains[4] = {splat(0), splat(0), splat(0), splat(0)};
    for (const int64_t end = std::min(count, i + kBlock); i + kStep <= end; i += kStep) {
      TRACEFOLD_UNROLL for (int c = 0; c < 4; ++c) chains[c] = hn::Add(chains[c], term(i + (c * kLanes), Whole()));
    }
    total = hn::Add(total, hn::Add(hn::Add(chains[0], chains[1]), hn::Add(chains[2], chains[3])));
  }
  for_vectors(count - i,
              [&](int64_t rest, auto access) TRACEFOLD_INLINE { total = hn::Add(total, term(i + rest, access)); });
  return hn::ReduceSum(Tag(), total);
}

using QuadTag = hn::FixedTag<float, 4>;

/// Adds the vector's blocks of four lanes.
template <class D>
HWY_INLINE hn::Vec<QuadTag> fold_to_quad(D /*d*/, hn::Vec<D> x) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return x;
  } else {
    const hn::Half<D> half;
    return fold_to_quad(half, hn::Add(hn::LowerHalf(half, x), hn::UpperHalf(half, x)));
  }
}

/// The sum of each vector's lanes. All four are added in the same order.
HWY_INLINE std::array<float, 4> sum_each(const Vec (&vectors)[4]) {
  const auto join = [](Vec a, Vec b) TRACEFOLD_INLINE {
    return hn::Add(hn::InterleaveLower(Tag(), a, b), hn::InterleaveUpper(Tag(), a, b));
  };
  std::array<float, 4> sums{};
  hn::StoreU(fold_to_quad(Tag(), join(join(vectors[0], vectors[2]), join(vectors[1], vectors[3]))), QuadTag(),
             sums.data());
  return sums;
}

/// 2^32 * 2^x for x up to 96. A later product takes the factor off, and rounds to a denormal where ATen has one.
HWY_INLINE Vec lifted_exp2(Vec x) { return exp2_in_range<32>(at_least(x, splat(-127 - 32))); }

HWY_INLINE Vec leaky_relu(Vec x, float slope) {
  return hn::IfThenElse(hn::Gt(x, splat(0)), x, hn::Mul(x, splat(slope)));
}

/// A clamp with its bounds in registers, or a leaky relu.
class QuickActivation {
 public:
  static bool takes(const Activation& activation) {
    return activation.kind == Activation::Kind::Clamp || activation.kind == Activation::Kind::LeakyRelu;
  }

  /// It does nothing unless it `takes` the activation.
  HWY_INLINE explicit QuickActivation(const Activation& activation)
      : min_(splat(activation.min)),
        max_(splat(activation.max)),
        slope_(activation.slope),
        leaks_(activation.kind == Activation::Kind::LeakyRelu) {}

  HWY_INLINE Vec operator()(Vec x) const {
    return HWY_UNLIKELY(leaks_) ? leaky_relu(x, slope_) : clamp(x, min_, max_);
  }

 private:
  Vec min_;
  Vec max_;
  float slope_;
  bool leaks_;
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

/// The same for a factor in memory. With AVX-512 its broadcast is free, which counts if it has only this use.
HWY_INLINE void accumulate_from(Vec& sum, const float& a, Vec b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  asm volatile("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(sum.raw) : "v"(b.raw), "m"(a));
#else
  accumulate(sum, splat(a), b);
#endif
}

/// One step of a matrix product's tile: `sums[r][v] += left(r) * right[v]`.
template <int kRows, int kVectors>
HWY_INLINE void accumulate_tile(Vec (&sums)[kRows][kVectors], const auto& left, const float* right) {
  Vec vectors[kVectors];
  TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) vectors[v] = load(right + (v * kLanes));
  TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) {
    if constexpr (kVectors == 1) {
      accumulate_from(sums[r][0], *left(r), vectors[0]);
    } else {
      const Vec factor = splat(*left(r));
      TRACEFOLD_UNROLL for (int v = 0; v < kVectors; ++v) accumulate(sums[r][v], factor, vectors[v]);
    }
  }
}

/// The part of an epilogue that is cheap enough to run in registers. If it is not all, nothing runs there.
class QuickEpilogue {
 public:
  static bool takes(const Epilogue& epilogue) {
    return epilogue.first == Activation() && QuickActivation::takes(epilogue.last);
  }

  explicit QuickEpilogue(const Epilogue& epilogue)
      : whole_(&epilogue), is_all_(takes(epilogue)), quick_(is_all_ ? epilogue : Epilogue()) {}

  const Rows<const float>& addend() const { return quick_.addend; }
  HWY_INLINE QuickActivation activation() const { return QuickActivation(quick_.last); }

  /// Does the rest, for results that were stored. `row` is the place of the first among the addend's rows, and
  /// the others follow every `step` rows.
  void finish_stored(Rows<float> values, int64_t row, int64_t rows, int64_t columns, int64_t step = 1) const {
    if (is_all_) return;
    Epilogue rest = whole_->from(row);
    rest.addend.stride *= step;
    finish(rest, {values.data, values.stride * step}, rows, columns);
  }

 private:
  const Epilogue* whole_;
  bool is_all_;
  Epilogue quick_;
};

}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
