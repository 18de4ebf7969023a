// Activations on vectors. Highway includes this once for each instruction set, hence the guard that toggles.
#if defined(TRACEFOLD_ACTIVATIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TRACEFOLD_ACTIVATIONS_INL_H
#undef TRACEFOLD_ACTIVATIONS_INL_H
#else
#define TRACEFOLD_ACTIVATIONS_INL_H
#endif

#include <tracefold/runtime/kernels/vectors-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {

HWY_INLINE Vec one_plus_exp2(Vec x) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  // These instructions take any x, even an infinite one.
  const Vec fraction{_mm512_reduce_ps(x.raw, _MM_FROUND_TO_NEAREST_INT)};
  return hn::Add(Vec{_mm512_scalef_ps(exp2_of_fraction(fraction).raw, hn::Sub(x, fraction).raw)}, splat(1));
#else
  // Half the power is finite a little further up, so the sum overflows only where it must.
  return hn::MulAdd(exp2_in_range<-1>(clamp(x, splat(-100), splat(129))), splat(2), splat(1));
#endif
}

HWY_INLINE Vec sigmoid(Vec x) { return hn::Div(splat(1), one_plus_exp2(hn::Mul(x, splat(-kLog2E)))); }
HWY_INLINE Vec silu(Vec x) { return hn::Div(x, one_plus_exp2(hn::Mul(x, splat(-kLog2E)))); }

HWY_INLINE Vec hardsigmoid(Vec x) {
  return hn::Mul(clamp(hn::Add(x, splat(3)), splat(0), splat(6)), splat(1.0F / 6));
}

// Near zero the formula with an exponential cancels, so the series takes over.
HWY_INLINE Vec tanh(Vec x) {
  const Vec square = hn::Mul(x, x);
  const Vec series = hn::Mul(x, polynomial(square, 62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F));
  const Vec far = hn::Sub(splat(1), hn::Div(splat(2), one_plus_exp2(hn::Mul(x, splat(2 * kLog2E)))));
  return hn::IfThenElse(hn::Lt(square, splat(0.1F)), series, far);
}

// tanh(log(1 + e)) = n / (n + 2), where n = e * (e + 2).
HWY_INLINE Vec mish(Vec x) {
  const Vec e = hn::Mul(lifted_exp2(hn::Mul(at_most(x, splat(20)), splat(kLog2E))), splat(0x1p-32F));
  const Vec n = hn::Mul(e, hn::Add(e, splat(2)));
  return hn::Mul(x, hn::Div(n, hn::Add(n, splat(2))));
}

// relu(x) - |x| * P(X > |x|). The polynomial is a fit of that tail's logarithm, and falls steeply beyond the fit.
// The absolute error is under 1e-6.
HWY_INLINE Vec gelu(Vec x) {
  const Vec magnitude = hn::Abs(at_most(x, splat(std::numeric_limits<float>::max())));  // Infinity times 0 is NaN.
  const Vec logarithm =
      polynomial(magnitude, -0.000495731731F, 0.00725309839F, -0.0522813513F, -0.459459868F, -1.15104704F, -1.0F);
  return hn::NegMulAdd(magnitude, exp2_in_range(at_least(logarithm, splat(-127))), at_least(x, splat(0)));
}

// (1 + tanh(u)) / 2 = sigmoid(2 * u)
HWY_INLINE Vec gelu_tanh(Vec x) {
  constexpr float kSlope = -2 * kLog2E * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  return hn::Div(x, one_plus_exp2(hn::Mul(x, polynomial(hn::Mul(x, x), 0.044715F * kSlope, kSlope))));
}

}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
