// Arithmetic and activations on rows. A clamp or a leaky relu runs in the same loop as the arithmetic. Any other
// activation makes a second loop over a stretch that is still in the first-level cache, which keeps the number of
// variants small.
#include <tracefold/runtime/kernels/kernels.h>
#include <tracefold/runtime/kernels/targets.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/elementwise.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/activations-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kStretch = 2048;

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
      return map([slope](Vec v) TRACEFOLD_INLINE { return leaky_relu(v, slope); });
    case Sigmoid:
      return map([](Vec v) TRACEFOLD_INLINE { return sigmoid(v); });
    case Silu:
      return map([](Vec v) TRACEFOLD_INLINE { return silu(v); });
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
    case Abs:
      return map([](Vec v) TRACEFOLD_INLINE { return hn::Abs(v); });
    case Square:
      return map([](Vec v) TRACEFOLD_INLINE { return hn::Mul(v, v); });
    case Sqrt:
      return map([](Vec v) TRACEFOLD_INLINE { return hn::Sqrt(v); });
    case Rsqrt:
      return map([](Vec v) TRACEFOLD_INLINE { return hn::Div(splat(1), hn::Sqrt(v)); });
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
  const QuickActivation quick(activation);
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
        access.put(quick(function(a(i, access), b(i, access), c(i, access))), to + i);
      });
      if (!QuickActivation::takes(activation)) activate(activation, {to}, {to}, 1, count);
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
    case Min:
      return combine<2>(activation, operands, out, rows, columns,
                        [](Vec a, Vec b, Vec) TRACEFOLD_INLINE { return smaller(a, b); });
    case Max:
      return combine<2>(activation, operands, out, rows, columns,
                        [](Vec a, Vec b, Vec) TRACEFOLD_INLINE { return larger(a, b); });
  }
}

void select_for(Rows<const uint8_t> condition, bool broadcast, const std::array<Operand, 2>& choices,
                Rows<float> out, int64_t rows, int64_t columns) {
  const hn::Rebind<uint8_t, Tag> bytes;
  const hn::RebindToSigned<Tag> words;
  std::array<Reader, 2> readers;
  for (int64_t row = 0; row < rows; ++row) {
    for (size_t i = 0; i < readers.size(); ++i) readers[i].start(choices[i], row, 0);
    const auto a = readers[0].fixed();
    const auto b = readers[1].fixed();
    const uint8_t* flags = condition[row];
    float* to = out[row];
    for_vectors(columns, [&](int64_t i, auto access) TRACEFOLD_INLINE {
      const auto some =
          broadcast ? hn::Set(bytes, *flags) : hn::LoadN(bytes, flags + i, std::min(kLanes, columns - i));
      const auto is_set = hn::RebindMask(Tag(), hn::Ne(hn::PromoteTo(words, some), hn::Zero(words)));
      access.put(hn::IfThenElse(is_set, a(i, access), b(i, access)), to + i);
    });
  }
}

void rotate_for(Rows<const float> x, Rows<const float> cosines, Rows<const float> sines, Rows<float> out,
                int64_t half, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    for_vectors(columns, [&](int64_t low, auto access) TRACEFOLD_INLINE {
      const int64_t high = low + half;
      const Vec a = access.get(x[row] + low);
      const Vec b = access.get(x[row] + high);
      access.put(hn::NegMulAdd(b, access.get(sines[row] + low), hn::Mul(a, access.get(cosines[row] + low))),
                 out[row] + low);
      access.put(hn::MulAdd(a, access.get(sines[row] + high), hn::Mul(b, access.get(cosines[row] + high))),
                 out[row] + high);
    });
  }
}

void blend_rows_for(Rows<const float> x, std::span<const Blend> blends, Rows<float> out, int64_t columns) {
  for (const auto& [sources, weights] : blends) {
    const float* a = x[sources[0]];
    const float* b = x[sources[1]];
    float* to = std::exchange(out.data, out[1]);
    const Vec of_a = splat(weights[0]);
    const Vec of_b = splat(weights[1]);
    if (columns == 1) {
      *to = (weights[0] * *a) + (weights[1] * *b);
      continue;
    }
    for_overlapping_vectors(columns, [&](int64_t i, auto access) TRACEFOLD_INLINE {
      access.put(hn::MulAdd(of_b, access.get(b + i), hn::Mul(of_a, access.get(a + i))), to + i);
    });
  }
}

void finish_for(const Epilogue& epilogue, Rows<float> values, int64_t rows, int64_t columns) {
  if (epilogue.addend.data == nullptr && epilogue.last == Activation()) return;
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
HWY_EXPORT(select_for);
HWY_EXPORT(rotate_for);
HWY_EXPORT(blend_rows_for);
HWY_EXPORT(finish_for);

void apply(const Formula& formula, const std::array<Operand, 3>& operands, Rows<float> out, int64_t rows,
           int64_t columns) {
  HWY_DYNAMIC_DISPATCH(apply_for)(formula, operands, out, rows, columns);
}

void select(Rows<const uint8_t> condition, bool broadcast, const std::array<Operand, 2>& choices, Rows<float> out,
            int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(select_for)(condition, broadcast, choices, out, rows, columns);
}

void rotate(Rows<const float> x, Rows<const float> cosines, Rows<const float> sines, Rows<float> out, int64_t half,
            int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(rotate_for)(x, cosines, sines, out, half, rows, columns);
}

void blend_rows(Rows<const float> x, std::span<const Blend> blends, Rows<float> out, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(blend_rows_for)(x, blends, out, columns);
}

void finish(const Epilogue& epilogue, Rows<float> values, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(finish_for)(epilogue, values, rows, columns);
}

}  // namespace tracefold::kernels
#endif
