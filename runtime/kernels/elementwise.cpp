// Arithmetic and activations on rows. A clamp runs in the same loop as the arithmetic. Any other activation makes a
// second loop over a stretch that is still in the first-level cache, which keeps the number of variants small.
#include <tracefold/runtime/kernels/kernels.h>
#include <tracefold/runtime/kernels/targets.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/elementwise.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/vectors-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kStretch = 2048;

// Half the power is finite a little further up, so the sum overflows only where it must.
HWY_INLINE Vec one_plus_exp2(Vec x) {
  return hn::MulAdd(exp2_in_range<-1>(clamp(x, splat(-100), splat(129))), splat(2), splat(1));
}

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

// Kept out of line, so that each activation's constants get the registers to themselves.
HWY_NOINLINE void map_rows(Rows<const float> x, Rows<float> out, int64_t rows, int64_t columns, auto function) {
  if (x.stride == columns && out.stride == columns) columns *= std::exchange(rows, 1);
  for (int64_t row = 0; row < rows; ++row) {
    const float* from = x[row];
    float* to = out[row];
    for_vectors(columns, [&](int64_t i, auto access)
                             TRACEFOLD_INLINE { access.put(function(access.get(from + i)), to + i); });
  }
}

void activate(const Activation& activation, Rows<const float> x, Rows<float> out, int64_t rows, int64_t columns) {
  const auto map = [&](auto function) { map_rows(x, out, rows, columns, function); };
  const auto [kind, min, max, slope] = activation;
  switch (kind) {
    using enum Activation::Kind;
    case Clamp:
      return map([min, max](Vec v) TRACEFOLD_INLINE { return clamp(v, splat(min), splat(max)); });
    case LeakyRelu:
      return map([slope](Vec v)
                     TRACEFOLD_INLINE { return hn::IfThenElse(hn::Gt(v, splat(0)), v, hn::Mul(v, splat(slope))); });
    case Sigmoid:
      return map([](Vec v)
                     TRACEFOLD_INLINE { return hn::Div(splat(1), one_plus_exp2(hn::Mul(v, splat(-kLog2E)))); });
    case Silu:
      return map([](Vec v) TRACEFOLD_INLINE { return hn::Div(v, one_plus_exp2(hn::Mul(v, splat(-kLog2E)))); });
    case Tanh:
      return map([](Vec v) TRACEFOLD_INLINE { return tanh(v); });
    case Mish:
      return map([](Vec v) TRACEFOLD_INLINE { return mish(v); });
    case Hardswish:
      return map([](Vec v) TRACEFOLD_INLINE { return hn::Mul(v, hardsigmoid(v)); });
    case Hardsigmoid:
      return map([](Vec v) TRACEFOLD_INLINE { return hardsigmoid(v); });
    case Gelu:
      return map([](Vec v) TRACEFOLD_INLINE { return gelu(v); });
    case GeluTanh:
      return map([](Vec v) TRACEFOLD_INLINE { return gelu_tanh(v); });
  }
}

// Reads a row of an operand. A broadcast one is read from a vector's worth of copies, always at index zero.
class Reader {
 public:
  HWY_INLINE void start(const Operand& operand, int64_t row, int64_t column) {
    mask_ = operand.broadcast ? 0 : -1;
    data_ = operand.broadcast ? copies_ : operand.rows[row] + column;
    if (operand.broadcast) store(splat(*operand.rows[row]), copies_);
  }
  HWY_INLINE auto fixed() const {
    return [data = data_, mask = mask_](int64_t i, auto access)
               TRACEFOLD_INLINE { return access.get(data + (i & mask)); };
  }

 private:
  const float* data_ = nullptr;
  int64_t mask_ = 0;
  float copies_[kLanes] = {};
};

template <int kOperands>
HWY_NOINLINE void combine(const Activation& activation, const std::array<Operand, 3>& operands, Rows<float> out,
                          int64_t rows, int64_t columns, auto function) {
  const bool is_clamp = activation.kind == Activation::Kind::Clamp;
  const Bounds bounds(is_clamp ? activation : Activation());
  std::array<Reader, 3> readers;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; column += kStretch) {
      TRACEFOLD_UNROLL for (int i = 0; i < kOperands; ++i) readers[i].start(operands[i], row, column);
      const auto a = readers[0].fixed();
      const auto b = readers[std::min(1, kOperands - 1)].fixed();
      const auto c = readers[kOperands - 1].fixed();
      const int64_t count = std::min(kStretch, columns - column);
      float* to = out[row] + column;
      for_vectors(count, [&](int64_t i, auto access) TRACEFOLD_INLINE {
        access.put(bounds(function(a(i, access), b(i, access), c(i, access))), to + i);
      });
      if (!is_clamp) activate(activation, {to}, {to}, 1, count);
    }
  }
}

void apply_for(const Formula& formula, const std::array<Operand, 3>& operands, Rows<float> out, int64_t rows,
               int64_t columns) {
  const auto [kind, left, right, activation] = formula;
  switch (kind) {
    using enum Formula::Kind;
    case First:
      if (!operands[0].broadcast) return activate(activation, operands[0].rows, out, rows, columns);
      return combine<1>(activation, operands, out, rows, columns,
                        [](Vec a, Vec, Vec) TRACEFOLD_INLINE { return a; });
    case WeightedSum:
      return combine<2>(activation, operands, out, rows, columns,
                        [left, right](Vec a, Vec b, Vec)
                            TRACEFOLD_INLINE { return hn::MulAdd(b, splat(right), hn::Mul(a, splat(left))); });
    case Product:
      return combine<2>(activation, operands, out, rows, columns,
                        [](Vec a, Vec b, Vec) TRACEFOLD_INLINE { return hn::Mul(a, b); });
    case Quotient:
      return combine<2>(activation, operands, out, rows, columns,
                        [](Vec a, Vec b, Vec) TRACEFOLD_INLINE { return hn::Div(a, b); });
    case MultiplyAdd:
      return combine<3>(activation, operands, out, rows, columns,
                        [](Vec a, Vec b, Vec c) TRACEFOLD_INLINE { return hn::MulAdd(a, b, c); });
    case Prelu:
      return combine<2>(activation, operands, out, rows, columns, [](Vec a, Vec b, Vec) TRACEFOLD_INLINE {
        return hn::IfThenElse(hn::Gt(a, splat(0)), a, hn::Mul(a, b));
      });
  }
}

void finish_for(const Epilogue& epilogue, Rows<float> values, int64_t rows, int64_t columns) {
  if (epilogue.addend.data == nullptr) return activate(epilogue.last, values, values, rows, columns);
  if (epilogue.first != Activation()) activate(epilogue.first, values, values, rows, columns);
  apply_for({.kind = Formula::Kind::WeightedSum, .activation = epilogue.last},
            {Operand{values}, Operand{epilogue.addend}}, values, rows, columns);
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(apply_for);
HWY_EXPORT(finish_for);

void apply(const Formula& formula, const std::array<Operand, 3>& operands, Rows<float> out, int64_t rows,
           int64_t columns) {
  HWY_DYNAMIC_DISPATCH(apply_for)(formula, operands, out, rows, columns);
}

void finish(const Epilogue& epilogue, Rows<float> values, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(finish_for)(epilogue, values, rows, columns);
}

}  // namespace tracefold::kernels
#endif
