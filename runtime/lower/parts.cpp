#include <tracefold/runtime/lower/parts.h>

namespace tracefold::runtime {

Expr* Parts::reader() const {
  return result_ != nullptr && result_->uses().size() == 1 && result_->uses().front().reader == next() ? next()
                                                                                                       : nullptr;
}

const Expr& Parts::advance() {
  const Expr& taken = *rest_.front();
  rest_ = rest_.subspan(1);
  result_ = taken.results().empty() ? nullptr : taken.result();
  return taken;
}

kernels::Activation Parts::take_activation() {
  const auto activation = reader() != nullptr ? as_activation(*reader()) : std::nullopt;
  if (activation) advance();
  return activation.value_or(kernels::Activation());
}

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

std::optional<View> operand_view(Builder& builder, const Value& operand, Operands kind) {
  return kind == Operands::MayBeBytes && !builder.is_static(operand) ? builder.stored_view(operand)
                                                                     : builder.float_view(operand);
}

Epilogue Epilogue::take(Builder& builder, Parts& parts, const Ints& sizes, Operands kind) {
  const kernels::Activation activation = parts.take_activation();
  if (const Expr* add = parts.reader(); add != nullptr && add->op() == Op::Add) {
    const Value& other = *add->operand(add->operand(0) == &parts.result() ? 1 : 0);
    if (auto addend = operand_view(builder, other, kind); addend && addend->sizes == sizes) {
      parts.advance();
      return {activation, std::move(addend), parts.take_activation()};
    }
  }
  return {.last = activation};
}

kernels::Epilogue Epilogue::at(const Frame& frame) const {
  return {
      first,
      addend ? kernels::Rows<const float>{frame[*addend], addend->strides.front()} : kernels::Rows<const float>(),
      last};
}

std::vector<View> Epilogue::with(std::vector<View> views) const {
  if (addend) views.push_back(*addend);
  return views;
}

}  // namespace tracefold::runtime
