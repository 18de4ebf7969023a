#include <tracefold/passes/common/constants.h>

#include <tracefold/core/ops/op_info.h>

#include <ATen/ops/scalar_tensor.h>

#include <cfloat>
#include <cmath>

namespace tracefold {
namespace {

constexpr double kLargestHalf = 65504;
constexpr double kSmallestNormalHalf = 0x1p-14;

double largest_magnitude(const at::Tensor& doubles) {
  const at::Tensor flat = doubles.contiguous();
  double largest = 0;
  for (const double element : std::span(flat.const_data_ptr<double>(), flat.numel())) {
    largest = std::isnan(element) ? kInfinity : std::max(largest, std::abs(element));
  }
  return largest;
}

}  // namespace

bool is_real_tensor(const Value& value) {
  if (!value.is_constant_tensor()) return false;
  const at::Tensor& tensor = value.tensor();
  return tensor.defined() && tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_meta() &&
         !tensor.is_complex() && !tensor.is_quantized() && tensor.numel() > 0;
}

Checked<> check_floating(const Value& x) {
  if (x.facts().is_floating()) return {};
  if (x.facts().dtype || !x.facts().is_tensor()) return decline("{} is not a floating-point tensor", describe(x));
  return decline("the dtype of {} is unknown; an example would help", describe(x));
}

Checked<> check_keeps_dtype(const Expr& reader, const Value& x) {
  if (const Checked<> floating = check_floating(x); !floating) return floating;
  const auto& dtype = reader.result()->facts().dtype;
  if (dtype == x.facts().dtype) return {};
  if (dtype) return decline("{} changes the dtype", describe(reader));
  return decline("{} may change the dtype; an example would help", describe(reader));
}

Checked<at::Tensor> read_doubles(const Value& constant) {
  if (!constant.is_constant()) return decline("{} is not a constant", describe(constant));
  const auto number = constant.immediate();
  if (!number && !is_real_tensor(constant))
    return decline("{} is not a dense tensor of real numbers", describe(constant));
  at::Tensor doubles =
      number ? at::scalar_tensor(*number, at::kDouble) : constant.tensor().to(at::kCPU, at::kDouble);
  if (std::isinf(largest_magnitude(doubles))) return decline("{} is not finite", describe(constant));
  return doubles;
}

at::TensorOptions options_for(const Expr& expr, const Value& x) {
  at::TensorOptions options(x.facts().dtype.value_or(at::kFloat));
  for (const Value* operand : expr.operands()) {
    if (is_real_tensor(*operand) && !operand->tensor().is_cpu())
      options = options.device(operand->tensor().device());
  }
  return options;
}

Checked<> check_range(double largest, c10::ScalarType dtype) {
  double least = FLT_MIN / FLT_EPSILON;
  double most = FLT_MAX;
  if (dtype == at::kDouble) {
    least = DBL_MIN / DBL_EPSILON;
    most = DBL_MAX;
  } else if (dtype == at::kHalf) {
    least = kSmallestNormalHalf;
    most = kLargestHalf;
  }
  if (!(largest <= most)) return decline("the new constants would not be finite");
  if (largest != 0 && largest < least) return decline("the new constants would underflow");
  return {};
}

Checked<at::Tensor> round_to(const at::Tensor& doubles, const at::TensorOptions& options) {
  const c10::ScalarType dtype = options.dtype().toScalarType();
  if (const Checked<> fits = check_range(largest_magnitude(doubles), dtype); !fits) return fits.why();
  const at::Tensor flushed = doubles.clone(at::MemoryFormat::Contiguous);
  const double smallest = dtype == at::kDouble ? DBL_MIN : FLT_MIN;
  for (double& element : std::span(flushed.mutable_data_ptr<double>(), flushed.numel())) {
    if (std::abs(element) < smallest) element = 0;
  }
  return flushed.to(options);
}

Checked<Value*> make_operand(const at::Tensor& doubles, const at::TensorOptions& options, Rewriter& rewriter) {
  const Checked<at::Tensor> rounded = round_to(doubles, options);
  if (!rounded) return rounded.why();
  return doubles.dim() == 0 ? rewriter.constant(doubles.item<double>()) : rewriter.constant(*rounded);
}

}  // namespace tracefold
