#include <tracefold/runtime/elementwise/arithmetic.h>

#include <tracefold/core/ops/op_info.h>
#include <tracefold/runtime/elementwise/epilogue.h>
#include <tracefold/runtime/plan/layouts.h>
#include <tracefold/runtime/weights/layer_shape.h>

namespace tracefold::runtime {
namespace {

using Kind = kernels::Formula::Kind;

// The activations, and the functions of one element that no epilogue takes.
std::optional<kernels::Activation> as_function(const Expr& expr) {
  using enum kernels::Activation::Kind;
  if (expr.op() == Op::Sqrt) return {{Sqrt}};
  if (expr.op() == Op::Rsqrt) return {{Rsqrt}};
  if (expr.op() == Op::Pow && expr.attrs<PowAttrs>().exponent == 2) return {{Square}};
  if (calls_aten(expr, "abs")) return {{Abs}};
  return as_activation(expr);
}

std::optional<kernels::Formula> formula_of(const Expr& expr) {
  switch (expr.op()) {
    case Op::Add:
      return {{Kind::WeightedSum}};
    case Op::Sub:
      return {{Kind::WeightedSum, 1, -1}};
    case Op::WeightedSum: {
      const auto [left, right] = expr.attrs<WeightedSumAttrs>();
      return {{Kind::WeightedSum, static_cast<float>(left), static_cast<float>(right)}};
    }
    case Op::Mul:
      return {{Kind::Product}};
    case Op::Div:
      return {{Kind::Quotient}};
    case Op::BatchNorm:
      return {{Kind::MultiplyAdd}};
    case Op::Prelu:
      return {{Kind::Prelu}};
    case Op::Min:
      return {{Kind::Min}};
    case Op::Max:
      return {{Kind::Max}};
    default: {
      const auto activation = as_function(expr);
      return activation ? std::optional(kernels::Formula{.activation = *activation}) : std::nullopt;
    }
  }
}

}  // namespace

std::optional<View> view_beside(const Binder& binder, const Value& operand, const Value& other) {
  if (const View* view = binder.floats(operand)) return *view;
  const View* beside = binder.floats(other);
  const View* view = binder.view(operand);
  const c10::IValue* number = binder.known(operand);
  std::optional<double> value;
  if (beside != nullptr && number != nullptr && (number->isDouble() || number->isInt()))
    value = number->toScalar().toDouble();
  if (beside != nullptr && beside->rank() > 0 && view != nullptr && view->is_constant() && view->rank() == 0 &&
      !c10::isComplexType(view->dtype))
    value = view->buffer.constant.as_strided({}, {}, view->buffer.constant.storage_offset() + view->offset)
                .item<double>();
  if (!value) return std::nullopt;
  return View::of_number(*value);
}

Dims common_order(c10::ArrayRef<View> operands) {
  return std::ranges::max_element(operands, {}, [](const View& view) { return view.without_repeats().numel(); })
      ->order();
}

Walk::Views aligned_with(Binder& binder, const View& out, const Dims& order, c10::ArrayRef<View> operands) {
  Walk::Views views{out};
  for (const View& operand : operands) {
    const bool runs_along = order.empty() || operand.sizes[order.back()] == 1 || operand.strides[order.back()] <= 1;
    views.push_back(runs_along ? operand
                               : as_dense(binder, operand.without_repeats(), order).broadcast_to(operand.sizes));
  }
  return views;
}

std::optional<Arithmetic> Arithmetic::take(Parts& parts) {
  const Expr& expr = *parts.next();
  const std::optional<kernels::Formula> formula = formula_of(expr);
  if (!formula) return std::nullopt;
  Arithmetic arithmetic(expr, *formula);
  if ((expr.op() == Op::BatchNorm || expr.op() == Op::Prelu) && !arithmetic.take_channel_parameters())
    return std::nullopt;
  parts.advance();
  if (formula->kind != Kind::First) arithmetic.formula_.activation = take_activation(parts);
  return arithmetic;
}

// They must be constant vectors of one length. A batch norm may lack its weight and its bias.
bool Arithmetic::take_channel_parameters() {
  const Value& last = *expr_->operands().back();
  if (!is_plain_float(last) || last.tensor().dim() != 1) return false;
  std::vector<at::Tensor> vectors;
  for (size_t slot = 1; slot < expr_->operands().size(); ++slot) {
    const Value& parameter = *expr_->operand(slot);
    const bool is_absent = parameter.is_none() && slot < 3;
    if (!is_absent && (!is_plain_float(parameter) || parameter.tensor().sizes() != last.tensor().sizes()))
      return false;
    vectors.push_back(is_absent ? last.tensor().new_full(last.tensor().sizes(), slot == 1 ? 1 : 0, at::kDouble)
                                : parameter.tensor().to(at::kDouble));
  }
  if (expr_->op() == Op::BatchNorm) {
    const at::Tensor scale = vectors[0].div(vectors[3].add(expr_->attrs<BatchNormAttrs>().epsilon).sqrt());
    vectors = {scale, vectors[1].sub(vectors[2].mul(scale))};
  }
  for (const at::Tensor& vector : vectors) per_channel_.push_back(vector.to(at::kFloat).contiguous());
  return true;
}

Arithmetic::Operands Arithmetic::operands(const Binder& binder) const {
  if (formula_.kind == Kind::First || !per_channel_.empty()) {
    const View* x = binder.floats(*expr_->operand(0));
    if (x == nullptr || (!per_channel_.empty() && (x->rank() < 2 || x->sizes[1] != per_channel_.front().numel())))
      return {};
    Operands views{*x};
    for (const at::Tensor& vector : per_channel_)
      views.emplace_back(View::of_constant(vector).with_layout(x->sizes, Dims(x->rank(), 0))).strides[1] = 1;
    return views;
  }
  const auto left = view_beside(binder, *expr_->operand(0), *expr_->operand(1));
  const auto right = view_beside(binder, *expr_->operand(1), *expr_->operand(0));
  if (!left || !right) return {};
  const std::optional<Dims> sizes = broadcast_sizes(left->sizes, right->sizes);
  return sizes ? Operands{left->broadcast_to(*sizes), right->broadcast_to(*sizes)} : Operands();
}

}  // namespace tracefold::runtime
