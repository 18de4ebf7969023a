// Winograd's methods for three taps along one axis (Lavin and Gray, 2016). Highway includes this once for each
// instruction set, hence the guard that toggles.
#if defined(TRACEFOLD_WINOGRAD_METHODS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TRACEFOLD_WINOGRAD_METHODS_INL_H
#undef TRACEFOLD_WINOGRAD_METHODS_INL_H
#else
#define TRACEFOLD_WINOGRAD_METHODS_INL_H
#endif

#include <tracefold/runtime/kernels/vectors-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {

template <size_t kCount>
using Vecs = std::array<Vec, kCount>;

/// `results(taps(g) * pixels(d))` are `kResults` neighbouring results of a convolution with this stride. If there
/// are more pixels than transformed taps, the last of those serves all the rest.
template <int kResults, int kStride>
struct Method;

/// The points 0, 1 and -1.
template <>
struct Method<2, 1> {
  HWY_INLINE static Vecs<4> taps(const Vecs<3>& g) {
    const Vec ends = hn::Add(g[0], g[2]);
    return {g[0], hn::Mul(hn::Add(ends, g[1]), splat(0.5F)), hn::Mul(hn::Sub(ends, g[1]), splat(0.5F)), g[2]};
  }
  HWY_INLINE static Vecs<4> pixels(const Vecs<4>& d) {
    return {hn::Sub(d[0], d[2]), hn::Add(d[1], d[2]), hn::Sub(d[2], d[1]), hn::Sub(d[1], d[3])};
  }
  HWY_INLINE static Vecs<2> results(const Vecs<4>& m) {
    return {hn::Add(m[0], hn::Add(m[1], m[2])), hn::Sub(hn::Sub(m[1], m[2]), m[3])};
  }
};

/// The points 0, 1, -1, 2 and -2.
template <>
struct Method<4, 1> {
  HWY_INLINE static Vecs<6> taps(const Vecs<3>& g) {
    const Vec ends = hn::Add(g[0], g[2]);
    const Vec even = hn::MulAdd(g[2], splat(4), g[0]);
    return {hn::Mul(g[0], splat(0.25F)),
            hn::Mul(hn::Add(ends, g[1]), splat(-1.0F / 6)),
            hn::Mul(hn::Sub(ends, g[1]), splat(-1.0F / 6)),
            hn::Mul(hn::MulAdd(g[1], splat(2), even), splat(1.0F / 24)),
            hn::Mul(hn::NegMulAdd(g[1], splat(2), even), splat(1.0F / 24)),
            g[2]};
  }
  HWY_INLINE static Vecs<6> pixels(const Vecs<6>& d) {
    const Vec four = splat(4);
    const Vec even_at_one = hn::NegMulAdd(four, d[2], d[4]);
    const Vec odd_at_one = hn::NegMulAdd(four, d[1], d[3]);
    const Vec even_at_two = hn::Sub(d[4], d[2]);
    const Vec odd_at_two = hn::Sub(d[3], d[1]);
    return {hn::MulAdd(four, hn::Sub(d[0], d[2]), even_at_two),
            hn::Add(even_at_one, odd_at_one),
            hn::Sub(even_at_one, odd_at_one),
            hn::MulAdd(splat(2), odd_at_two, even_at_two),
            hn::NegMulAdd(splat(2), odd_at_two, even_at_two),
            hn::NegMulAdd(four, odd_at_two, hn::Sub(d[5], d[3]))};
  }
  HWY_INLINE static Vecs<4> results(const Vecs<6>& m) {
    const Vec even_at_one = hn::Add(m[1], m[2]);
    const Vec odd_at_one = hn::Sub(m[1], m[2]);
    const Vec even_at_two = hn::Add(m[3], m[4]);
    const Vec odd_at_two = hn::Sub(m[3], m[4]);
    return {hn::Add(hn::Add(m[0], even_at_one), even_at_two), hn::MulAdd(splat(2), odd_at_two, odd_at_one),
            hn::MulAdd(splat(4), even_at_two, even_at_one),
            hn::Add(hn::MulAdd(splat(8), odd_at_two, odd_at_one), m[5])};
  }
};

// With a stride of 2, the outer taps are a window of two over the even pixels. The middle tap meets each odd pixel
// once, which leaves nothing to save.

/// The points 0 and 1.
template <>
struct Method<2, 2> {
  HWY_INLINE static Vecs<4> taps(const Vecs<3>& g) { return {g[0], hn::Add(g[0], g[2]), g[2], g[1]}; }
  HWY_INLINE static Vecs<5> pixels(const Vecs<5>& d) {
    return {hn::Sub(d[0], d[2]), d[2], hn::Sub(d[4], d[2]), d[1], d[3]};
  }
  HWY_INLINE static Vecs<2> results(const Vecs<5>& m) {
    return {hn::Add(hn::Add(m[0], m[1]), m[3]), hn::Add(hn::Add(m[1], m[2]), m[4])};
  }
};

/// The points 0, a, -a, b and -b. These multiply the noise of the products by 1.5, where whole numbers would by 1.7
/// or more.
template <>
struct Method<4, 2> {
  static constexpr float kA = 0.75F;
  static constexpr float kB = 3;

  HWY_INLINE static Vecs<6> taps(const Vecs<3>& g) {
    const auto at = [&](float point, float other) TRACEFOLD_INLINE {
      return hn::Mul(hn::MulAdd(g[2], splat(point), g[0]),
                     splat(0.5F / (point * point * ((point * point) - (other * other)))));
    };
    return {hn::Mul(g[0], splat(1 / (kA * kA * kB * kB))), at(kA, kB), at(-kA, kB), at(kB, kA), at(-kB, kA), g[1]};
  }
  HWY_INLINE static Vecs<9> pixels(const Vecs<9>& d) {
    const Vec even_at_a = hn::NegMulAdd(splat(kB * kB), d[4], d[8]);
    const Vec odd_at_a = hn::NegMulAdd(splat(kB * kB), d[2], d[6]);
    const Vec even_at_b = hn::NegMulAdd(splat(kA * kA), d[4], d[8]);
    const Vec odd_at_b = hn::NegMulAdd(splat(kA * kA), d[2], d[6]);
    return {hn::NegMulAdd(splat(kA * kA), hn::NegMulAdd(splat(kB * kB), d[0], d[4]), even_at_a),
            hn::MulAdd(splat(kA), odd_at_a, even_at_a),
            hn::NegMulAdd(splat(kA), odd_at_a, even_at_a),
            hn::MulAdd(splat(kB), odd_at_b, even_at_b),
            hn::NegMulAdd(splat(kB), odd_at_b, even_at_b),
            d[1],
            d[3],
            d[5],
            d[7]};
  }
  HWY_INLINE static Vecs<4> results(const Vecs<9>& m) {
    const Vec even_at_a = hn::Add(m[1], m[2]);
    const Vec odd_at_a = hn::Sub(m[1], m[2]);
    const Vec even_at_b = hn::Add(m[3], m[4]);
    const Vec odd_at_b = hn::Sub(m[3], m[4]);
    return {hn::Add(hn::Add(even_at_a, even_at_b), hn::Add(m[0], m[5])),
            hn::MulAdd(splat(kA), odd_at_a, hn::MulAdd(splat(kB), odd_at_b, m[6])),
            hn::MulAdd(splat(kA * kA), even_at_a, hn::MulAdd(splat(kB * kB), even_at_b, m[7])),
            hn::MulAdd(splat(kA * kA * kA), odd_at_a, hn::MulAdd(splat(kB * kB * kB), odd_at_b, m[8]))};
  }
};

}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
