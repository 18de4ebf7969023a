#include <tracefold/runtime/elementwise/epilogue.h>

namespace tracefold::runtime {

std::optional<kernels::Activation> as_activation(const Expr& expr) {
  using enum kernels::Activation::Kind;
  switch (expr.op()) {
    case Op::Clamp:
      return {{Clamp, static_cast<float>(expr.attrs<ClampAttrs>().min),
               static_cast<float>(expr.attrs<ClampAttrs>().max)}};
    case Op::LeakyRelu:
      return {{.kind = LeakyRelu, .slope = static_cast<float>(expr.attrs<LeakyReluAttrs>().slope)}};
    case Op::Sigmoid:
      return {{Sigmoid}};
    case Op::Tanh:
      return {{Tanh}};
    case Op::Mish:
      return {{Mish}};
    case Op::Hardswish:
      return {{Hardswish}};
    case Op::Hardsigmoid:
      return {{Hardsigmoid}};
    case Op::Silu:
      return {{Silu}};
    case Op::Gelu:
      return {{expr.attrs<GeluAttrs>().tanh ? GeluTanh : Gelu}};
    default:
      return std::nullopt;
  }
}

kernels::Activation take_activation(Parts& parts) {
  const auto activation = parts.reader() != nullptr ? as_activation(*parts.reader()) : std::nullopt;
  if (activation) parts.advance();
  return activation.value_or(kernels::Activation());
}

Epilogue Epilogue::take(Parts& parts) {
  const kernels::Activation activation = take_activation(parts);
  if (!parts.is_read_by(Op::Add)) return {.last = activation};
  const Value& addend = parts.other_operand();
  parts.advance();
  return {activation, &addend, take_activation(parts)};
}

bool Epilogue::fits(const Binder& binder, const Dims& sizes) const {
  const View* view = addend != nullptr ? binder.floats(*addend) : nullptr;
  return addend == nullptr || (view != nullptr && view->sizes == sizes);
}

}  // namespace tracefold::runtime
