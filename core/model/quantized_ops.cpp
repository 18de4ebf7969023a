#include <tracefold/core/model/quantized_ops.h>

#include <tracefold/core/support/error.h>
#include <tracefold/core/support/strings.h>

namespace tracefold {
namespace {

class QuantizedOp {
 public:
  QuantizedOp(const Emitter& emitter, const PythonCall& call)
      : emitter_(&emitter),
        arguments_(call.arguments),
        is_float32_(call.input.dtype == at::kFloat),
        rank_(call.input.rank) {}

  Value* quantize_per_tensor() const {
    Value* scale = number_like(argument("scale"));
    Value* inverse = scale->facts().is_tensor() ? call("aten::reciprocal", {to(scale, at::kDouble)})
                                                : emitter_->compute("truediv", {emitter_->constant(1.0), scale});
    return quantize(inverse, number_like(argument("zero_point")));
  }

  Value* quantize_per_channel() const {
    return quantize(call("aten::reciprocal", {along_axis("scales")}), along_axis("zero_points"));
  }

  Value* dequantize_per_tensor() const {
    Value* steps = apply("sub", to(argument("input"), out_dtype()), number_like(argument("zero_point")));
    return apply("mul", steps, number_like(argument("scale")));
  }

  Value* dequantize_per_channel() const {
    Value* steps = argument("input");
    if (!argument("zero_points")->is_none()) steps = apply("sub", steps, along_axis("zero_points"));
    return to(apply("mul", steps, along_axis("scales")), out_dtype());
  }

  // The scale and the zero point for the range that the input has at this call.
  Values choose_grid(bool is_symmetric) const {
    const auto constant = [&](const auto& number) { return emitter_->constant(number); };
    Value* low = call("aten::clamp_max", {call("aten::min", {argument("input")}), constant(0)});
    Value* high = call("aten::clamp_min", {call("aten::max", {argument("input")}), constant(0)});
    Value* span = is_symmetric ? call("aten::maximum", {call("aten::neg", {low}), high}) : apply("sub", high, low);
    Value* steps =
        emitter_->compute("truediv", {emitter_->compute("sub", {argument("quant_max"), argument("quant_min")}),
                                      constant(is_symmetric ? 2.0 : 1.0)});
    Value* scale = call("aten::reshape", {to(apply("div", span, steps), at::kFloat), constant(Ints{1})});
    scale = call("aten::clamp_min", {scale, argument("eps")});
    const bool is_unsigned = argument("dtype")->immediate() == static_cast<double>(at::kByte);
    Value* zero_point = is_symmetric
                            ? call("aten::full_like", {scale, constant(is_unsigned ? 128 : 0)})
                            : clamp(call("aten::rsub.Scalar",
                                         {call("aten::round", {apply("div", low, scale)}), argument("quant_min")}));
    return {to(scale, at::kDouble), to(zero_point, at::kLong)};
  }

 private:
  Value* argument(const std::string& name) const {
    if (!arguments_.contains(name)) fail("its argument {} is missing", name);
    return arguments_.at(name);
  }

  c10::IValue out_dtype() const {
    const auto found = arguments_.find("out_dtype");
    return found != arguments_.end() && !found->second->is_none() ? found->second->constant() : at::kFloat;
  }

  Value* call(const std::string& name, Values operands) const {
    return emitter_->call(name, std::move(operands))->result();
  }
  Value* to(Value* tensor, const c10::IValue& dtype) const {
    return call("aten::to.dtype", {tensor, emitter_->constant(dtype)});
  }

  Value* apply(std::string_view op, Value* tensor, Value* other) const {
    return call(fmt::format("aten::{}.{}", op, other->facts().is_tensor() ? "Tensor" : "Scalar"), {tensor, other});
  }

  // A tensor without axes promotes as the number would that Python reads from it.
  Value* number_like(Value* value) const {
    return value->facts().is_tensor() ? call("aten::reshape", {value, emitter_->constant(Ints())}) : value;
  }

  Value* along_axis(const std::string& name) const {
    const Value* axis = argument("axis");
    const int64_t index = axis->constant().isInt() ? axis->constant().toInt() : rank_;
    if (index < -rank_ || index >= rank_) fail("its axis is not one of its input's");
    Ints sizes(rank_, 1);
    sizes[index < 0 ? index + rank_ : index] = -1;
    return call("aten::reshape", {argument(name), emitter_->constant(sizes)});
  }

  Value* clamp(Value* levels) const {
    Value* min = number_like(argument("quant_min"));
    return call(min->facts().is_tensor() ? "aten::clamp.Tensor" : "aten::clamp",
                {levels, min, number_like(argument("quant_max"))});
  }

  Value* quantize(Value* inverse, Value* zero_point) const {
    Value* x = is_float32_ ? argument("input") : to(argument("input"), at::kFloat);
    Value* levels = apply("add", call("aten::round", {apply("mul", x, inverse)}), zero_point);
    return call("aten::to.dtype", {clamp(levels), argument("dtype")});
  }

  const Emitter* emitter_;
  std::map<std::string, Value*> arguments_;
  bool is_float32_;
  int64_t rank_;
};

// Empty for an op of another library.
std::string_view short_name_of(std::string_view name) {
  constexpr std::string_view kLibrary = "quantized_decomposed::";
  return name.starts_with(kLibrary) ? name.substr(0, name.find('.')).substr(kLibrary.size()) : "";
}

}  // namespace

bool is_quantized_op(std::string_view name) {
  return is_among(
      short_name_of(name),
      "quantize_per_tensor quantize_per_channel dequantize_per_tensor dequantize_per_channel choose_qparams "
      "choose_qparams_symmetric");
}

Values emit_quantized_op(const Emitter& emitter, const PythonCall& call) {
  const std::string_view name = short_name_of(call.name);
  const QuantizedOp op(emitter, call);
  if (name == "quantize_per_tensor") return {op.quantize_per_tensor()};
  if (name == "quantize_per_channel") return {op.quantize_per_channel()};
  if (name == "dequantize_per_tensor") return {op.dequantize_per_tensor()};
  if (name == "dequantize_per_channel") return {op.dequantize_per_channel()};
  return op.choose_grid(name != "choose_qparams");
}

}  // namespace tracefold
