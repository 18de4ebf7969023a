#include <tracefold/runtime/lower/arithmetic.h>

#include <tracefold/runtime/lower/layouts.h>
#include <tracefold/runtime/lower/rules.h>

#include <ATen/ExpandUtils.h>
#include <ATen/ops/scalar_tensor.h>

namespace tracefold::runtime {
namespace {

using Kind = kernels::Formula::Kind;

// A number, or a static tensor without axes, counts as a float beside a float tensor that has axes.
std::optional<View> view_beside(Builder& builder, const Value& operand, const Value& other) {
  if (auto view = operand_view(builder, operand, Operands::MayBeBytes)) return view;
  const auto beside = operand_view(builder, other, Operands::MayBeBytes);
  if (!beside || !builder.is_static(operand)) return std::nullopt;
  const c10::IValue& known = builder.static_value(operand);
  if (known.isDouble() || known.isInt())
    return builder.constant(at::scalar_tensor(known.toScalar(), at::kDouble).to(at::kFloat));
  if (!known.isTensor() || known.toTensor().dim() > 0 || known.toTensor().is_complex() || beside->rank() == 0)
    return std::nullopt;
  return builder.constant(known.toTensor().to(at::kFloat));
}

std::optional<Arithmetic> binary(Builder& builder, const Expr& expr, kernels::Formula formula) {
  const auto left = view_beside(builder, *expr.operand(0), *expr.operand(1));
  const auto right = view_beside(builder, *expr.operand(1), *expr.operand(0));
  if (!left || !right) return std::nullopt;
  const Ints sizes = at::infer_size(left->sizes, right->sizes);
  return Arithmetic{formula, {left->broadcast_to(sizes), right->broadcast_to(sizes)}};
}

View along_channels(Builder& builder, const at::Tensor& vector, const View& x) {
  Ints sizes(x.rank() - 1, 1);
  sizes.front() = vector.numel();
  return builder.constant(vector.to(at::kFloat).contiguous().view(sizes)).broadcast_to(x.sizes);
}

// Undefined unless it is a static float for each channel, or none.
at::Tensor channel_parameter(Builder& builder, const Value& parameter, const View& x, double if_none) {
  if (parameter.is_none()) return at::scalar_tensor(if_none, at::kDouble).expand({x.sizes[1]});
  const auto view = builder.is_static(parameter) ? builder.float_view(parameter) : std::nullopt;
  return view && view->sizes == Ints{x.sizes[1]} ? builder.static_value(parameter).toTensor().to(at::kDouble)
                                                 : at::Tensor();
}

std::optional<Arithmetic> per_channel(Builder& builder, const Expr& expr) {
  const auto x = operand_view(builder, *expr.operand(0), Operands::MayBeBytes);
  if (!x || x->rank() < 2 ||
      (expr.op() == Op::BatchNorm && (expr.operand(3)->is_none() || expr.operand(4)->is_none())))
    return std::nullopt;
  std::vector<at::Tensor> parameters;
  for (size_t slot = 1; slot < expr.operands().size(); ++slot) {
    if (!parameters.emplace_back(channel_parameter(builder, *expr.operand(slot), *x, slot == 1 ? 1 : 0)).defined())
      return std::nullopt;
  }
  if (expr.op() == Op::Prelu) return Arithmetic{{Kind::Prelu}, {*x, along_channels(builder, parameters[0], *x)}};
  const at::Tensor scale = parameters[0].div(parameters[3].add(expr.attrs<BatchNormAttrs>().epsilon).sqrt());
  const at::Tensor shift = parameters[1].sub(parameters[2].mul(scale));
  return Arithmetic{{Kind::MultiplyAdd},
                    {*x, along_channels(builder, scale, *x), along_channels(builder, shift, *x)}};
}

std::optional<Arithmetic> as_arithmetic(Builder& builder, const Expr& expr) {
  switch (expr.op()) {
    case Op::Add:
      return binary(builder, expr, {Kind::WeightedSum});
    case Op::Sub:
      return binary(builder, expr, {Kind::WeightedSum, 1, -1});
    case Op::WeightedSum: {
      const auto [left, right] = expr.attrs<WeightedSumAttrs>();
      return binary(builder, expr, {Kind::WeightedSum, static_cast<float>(left), static_cast<float>(right)});
    }
    case Op::Mul:
      return binary(builder, expr, {Kind::Product});
    case Op::Div:
      return binary(builder, expr, {Kind::Quotient});
    case Op::BatchNorm:
    case Op::Prelu:
      return per_channel(builder, expr);
    default: {
      const auto activation = as_activation(expr);
      const auto x = activation ? operand_view(builder, *expr.operand(0), Operands::MayBeBytes) : std::nullopt;
      return activation && x ? std::optional(Arithmetic{{.activation = *activation}, {*x}}) : std::nullopt;
    }
  }
}

int64_t distinct_elements(const View& view) {
  int64_t count = 1;
  for (int64_t axis = 0; axis < view.rank(); ++axis) count *= view.strides[axis] != 0 ? view.sizes[axis] : 1;
  return count;
}

}  // namespace

std::optional<Arithmetic> Arithmetic::take(Builder& builder, Parts& parts) {
  std::optional<Arithmetic> arithmetic = as_arithmetic(builder, *parts.next());
  if (!arithmetic) return std::nullopt;
  parts.advance();
  if (arithmetic->formula.kind != Kind::First) arithmetic->formula.activation = parts.take_activation();
  return arithmetic;
}

bool lower_elementwise(Builder& builder, Parts& parts) {
  const std::optional<Arithmetic> arithmetic = Arithmetic::take(builder, parts);
  if (!arithmetic) return false;
  const View& leader = *std::ranges::max_element(arithmetic->operands, {}, distinct_elements);
  const Ints order = leader.order();
  std::vector<View> views{
      builder.allocate_result(parts.result(), leader.sizes, order, grid_wanted_for(parts.result()))};
  for (const View& operand : arithmetic->operands) {
    const bool runs_along = order.empty() || operand.sizes[order.back()] == 1 || operand.strides[order.back()] <= 1;
    views.push_back(runs_along ? operand : as_dense(builder, operand, order));
  }
  const auto count = static_cast<double>(leader.numel());
  const bool has_bytes = !std::ranges::all_of(views, &View::is_float);
  builder.add_step(has_bytes ? "int8 elementwise" : "elementwise", count, views,
                   [=, walk = Walk(views), formula = arithmetic->formula, used = views.size() - 1,
                    tasks = builder.tasks_for(count / 2)](Frame& frame) {
                     walk.run(frame, tasks, [&](const Walk::Piece& piece) {
                       std::array<kernels::CellOperand, 3> cells;
                       std::array<kernels::Operand, 3> floats;
                       for (size_t i = 0; i < used; ++i) {
                         cells.at(i) = {piece.views.at(i + 1), walk.column_stride(i + 1) == 0};
                         floats.at(i) = {cells.at(i).cells.floats(), cells.at(i).broadcast};
                       }
                       if (has_bytes)
                         return kernels::apply(formula, std::span(cells).first(used), piece.views[0], piece.rows,
                                               piece.columns);
                       kernels::apply(formula, floats, piece.views[0].floats(), piece.rows, piece.columns);
                     });
                   });
  return true;
}

}  // namespace tracefold::runtime
