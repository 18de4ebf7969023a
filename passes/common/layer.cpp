#include <tracefold/passes/common/layer.h>

#include <tracefold/passes/common/constants.h>

#include <ATen/Parallel.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include <cfloat>
#include <cmath>

namespace tracefold {
namespace {

// Writes `from * row * columns`, rounded once. Returns the largest magnitude, or infinity if one is not finite.
template <class T>
[[gnu::always_inline]] inline double scale_elements(const T* from, double row, std::span<const double> columns,
                                                    T* to) {
  double largest = 0;
  double poison = 0;
  const double* factors = columns.data();
#pragma omp simd reduction(max : largest) reduction(+ : poison)
  for (size_t i = 0; i < columns.size(); ++i) {
    const double product = from[i] * row * factors[i];
    const double magnitude = std::abs(product);
    largest = magnitude > largest ? magnitude : largest;
    poison += product * 0;
    to[i] = static_cast<T>(magnitude < std::numeric_limits<T>::min() ? 0 : product);
  }
  return poison == 0 ? largest : kInfinity;
}

// Most of the time that optimizing takes is spent here.
#if defined(__x86_64__) && defined(__linux__)
[[gnu::target_clones("avx512f", "avx2", "default")]]
#endif
double scale_row(const float* from, double row, std::span<const double> columns, float* to) {
  return scale_elements(from, row, columns, to);
}

double scale_row(const double* from, double row, std::span<const double> columns, double* to) {
  return scale_elements(from, row, columns, to);
}

// The weight is [groups * rows, columns, taps...]. Each factor is indexed across all groups.
template <class T>
Checked<at::Tensor> scale_weight(const at::Tensor& weight, int64_t groups, const PerAxis& rows,
                                 const PerAxis& columns) {
  const at::Tensor source = weight.to(at::kCPU, c10::CppTypeToScalarType<T>()).contiguous();
  const at::Tensor result = at::empty(source.sizes(), source.options());
  const int64_t rows_per_group = weight.size(0) / groups;
  const int64_t row_length = weight.numel() / weight.size(0);
  const int64_t taps = row_length / weight.size(1);
  constexpr int64_t kLeastElementsOfTask = 32 << 10;
  const auto scale_rows = [&](int64_t begin, int64_t end, double largest) {
    std::vector<double> factors(row_length, columns[0]);
    for (int64_t row = begin; row < end; ++row) {
      if (!columns.is_uniform() && (row == begin || row % rows_per_group == 0)) {
        const int64_t first_column = row / rows_per_group * weight.size(1);
        for (int64_t i = 0; i < row_length; ++i) factors[i] = columns[first_column + (i / taps)];
      }
      const int64_t start = row * row_length;
      largest = std::max(largest, scale_row(source.const_data_ptr<T>() + start, rows[row], factors,
                                            result.mutable_data_ptr<T>() + start));
    }
    return largest;
  };
  const double largest = at::parallel_reduce(0, weight.size(0), (kLeastElementsOfTask / row_length) + 1, 0.0,
                                             scale_rows, [](double a, double b) { return std::max(a, b); });
  if (const Checked<> fits = check_range(largest, weight.scalar_type()); !fits) return fits.why();
  return result.to(weight.options());
}

}  // namespace

Checked<Layer> Layer::of(Expr& expr) {
  Layer layer(expr, expr.op() == Op::Conv ? expr.attrs<ConvAttrs>() : ConvAttrs{});
  const Value& weight = *expr.operand(1);
  const Value& bias = *expr.operand(2);
  if (!weight.is_constant() || !bias.is_constant()) {
    return decline("the {} of {} is not a constant", weight.is_constant() ? "bias" : "weight", describe(expr));
  }
  if (!is_real_tensor(weight) || !weight.facts().is_floating() ||
      weight.tensor().dim() != layer.spatial_rank() + 2 || weight.tensor().size(0) % layer.attrs_.groups != 0) {
    return decline("the weight of {} has an unusual shape or dtype", describe(expr));
  }
  if (bias.is_none()) return layer;
  const Checked<at::Tensor> doubles = read_doubles(bias);
  if (!doubles) return doubles.why();
  if (doubles->sizes() != Ints{layer.outputs()})
    return decline("the bias of {} has an unusual shape", describe(expr));
  layer.bias_ = PerAxis::of(*doubles, layer.channel_axis());
  return layer;
}

Checked<Value*> Layer::then(const Affine& map, Rewriter& rewriter) const {
  if (const Checked<> fits = check_fits(map, outputs()); !fits) return fits.why();
  return rebuild(1, map.scale, (bias_ * map.scale) + map.shift, rewriter);
}

Checked<Value*> Layer::after(const Affine& map, Rewriter& rewriter) const {
  if (const Checked<> fits = check_fits(map, inputs()); !fits) return fits.why();
  if (map.shift.is(0)) return rebuild(map.scale, 1, bias_, rewriter);
  if (!sees_only_its_input())
    return decline("the padding or stride gaps of {} would see the shift", describe(*expr_));
  if (!map.shift.all([](double shift) { return std::abs(shift) <= kLargestMovableShift; })) {
    return decline("the shift is so large that moving it into {} would lose digits", describe(*expr_));
  }
  return rebuild(map.scale, 1, bias_ + response_to(map.shift, weight()), rewriter);
}

Checked<> Layer::check_keeps_digits(const PerAxis& shift) const {
  if (shift.is(0) || !check_fits({.shift = shift}, inputs()) || !sees_only_its_input()) return {};
  const at::Tensor squared_terms = response_to(shift * shift, weight().to(at::kDouble).square()).vector(outputs());
  const at::Tensor squared_biases = (bias_ * bias_).vector(outputs());
  if (squared_terms.sum().item<double>() <= std::pow(kMostCancellation, 2) * squared_biases.sum().item<double>())
    return {};
  return decline("the shift is so large beside the bias of {} that moving it there would lose digits",
                 describe(*expr_));
}

Checked<Value*> Layer::reversed(bool of_inputs, bool of_outputs, Rewriter& rewriter) const {
  if (attrs_.groups > 1 && of_inputs != of_outputs) return decline("{} is grouped", describe(*expr_));
  Ints axes;
  if (of_inputs) axes.push_back(attrs_.transposed ? 0 : 1);
  if (of_outputs) axes.push_back(attrs_.transposed ? 1 : 0);
  const Checked<Value*> flipped = rewriter.derive(expr_->operand(1), at::tensor(axes).to(at::kDouble).unsqueeze(0),
                                                  [&]() -> Checked<at::Tensor> { return weight().flip(axes); });
  if (!flipped) return flipped.why();
  Value* bias = expr_->operand(2);
  if (of_outputs && !bias->is_none()) bias = rewriter.constant(bias->tensor().flip(0), bias->name());
  return rewriter.rebuild(*expr_, {input(), *flipped, bias});
}

Checked<Value*> Layer::make_bias(const PerAxis& bias, Rewriter& rewriter) const {
  Value* old = expr_->operand(2);
  if (bias == bias_) return old;
  const Checked<at::Tensor> rounded = round_to(bias.vector(outputs()), weight().options());
  if (!rounded) return rounded.why();
  std::string name = old->is_none() ? expr_->operand(1)->name() : old->name();
  if (old->is_none())
    name = name.ends_with("weight") ? name.replace(name.rfind("weight"), std::string::npos, "bias") : "";
  return rewriter.constant(*rounded, name);
}

Checked<Value*> Layer::rebuild(const PerAxis& input_scale, const PerAxis& output_scale, const PerAxis& bias,
                               Rewriter& rewriter) const {
  Checked<Value*> scaled = expr_->operand(1);
  if (!input_scale.is(1) || !output_scale.is(1)) {
    const PerAxis& rows = attrs_.transposed ? input_scale : output_scale;
    const PerAxis& columns = attrs_.transposed ? output_scale : input_scale;
    const at::Tensor key =
        at::cat({rows.vector(weight().size(0)), columns.vector(weight().size(1) * attrs_.groups)});
    scaled = rewriter.derive(*scaled, key, [&] {
      return weight().scalar_type() == at::kFloat ? scale_weight<float>(weight(), attrs_.groups, rows, columns)
                                                  : scale_weight<double>(weight(), attrs_.groups, rows, columns);
    });
    if (!scaled) return scaled;
  }
  const Checked<Value*> shifted = make_bias(bias, rewriter);
  if (!shifted) return shifted.why();
  return rewriter.rebuild(*expr_, {input(), *scaled, *shifted});
}

Checked<> Layer::check_fits(const Affine& map, int64_t channels) const {
  if (map.is_uniform() || (map.fits(channel_axis()) && map.size() == channels)) return {};
  return decline("the constants vary along an axis other than the channels of {}", describe(*expr_));
}

// Whether every output element sums every tap over real input, so that a constant input gives a constant output.
bool Layer::sees_only_its_input() const {
  const auto all_are = [](const Ints& list, int64_t n) { return std::ranges::count(list, n) == std::ssize(list); };
  if (!all_are(attrs_.pad_begin, 0) || !all_are(attrs_.pad_end, 0)) return false;
  return !attrs_.transposed || (all_are(attrs_.stride, 1) && all_are(attrs_.output_padding, 0) &&
                                weight().numel() == weight().size(0) * weight().size(1));
}

PerAxis Layer::response_to(const PerAxis& input, const at::Tensor& other_weight) const {
  const int64_t groups = attrs_.groups;
  at::Tensor matrices = other_weight.to(at::kCPU, at::kDouble)
                            .reshape({groups, weight().size(0) / groups, weight().size(1), -1})
                            .sum(-1);
  if (attrs_.transposed) matrices = matrices.transpose(1, 2).div(c10::multiply_integers(attrs_.stride));
  return PerAxis::of(matrices.bmm(input.vector(inputs()).view({groups, -1, 1})), channel_axis());
}

Outcome fold_into_layer(const Expr& affine, Expr& layer, Rewriter& rewriter) {
  const Checked<Layer> known = Layer::of(layer);
  if (!known) return known.why();
  const Checked<Affine> map = Affine::of(affine, rewriter);
  if (!map) return map.why();
  const Checked<Value*> folded = known->then(*map, rewriter);
  return folded ? rewriter.replace(affine.result(), *folded) : folded.why();
}

}  // namespace tracefold
