// The shape rules of the ops that compute.
#include <tracefold/core/ops/shape_rules.h>

#include <ATen/ops/empty.h>
#include <ATen/ops/result_type.h>

#include <algorithm>

namespace tracefold::rules {
namespace {

using Dtype = std::optional<c10::ScalarType>;

const Facts& input(const Expr& expr, size_t slot = 0) { return expr.operand(slot)->facts(); }

Dim broadcast_dim(Dim a, Dim b) {
  if (a == 1 || (is_number(b) && b != 1)) return b;
  return b == 1 || is_number(a) || a == b ? a : kUnknownDim;
}

Shape broadcast_pair(const Shape& a, const Shape& b) {
  Shape result{{}, a.open || b.open};
  const auto dim = [](const Shape& shape, int64_t axis) {
    return -axis > shape.min_rank() && !shape.open ? 1 : shape.at(axis);
  };
  for (int64_t axis = -std::max(a.min_rank(), b.min_rank()); axis < 0; ++axis) {
    result.dims.push_back(broadcast_dim(dim(a, axis), dim(b, axis)));
  }
  return result;
}

// Promotion tells tensors without axes from the others, so a tensor of unknown rank has a stand-in of each kind.
std::vector<at::Tensor> stand_ins(const Facts& facts) {
  std::vector<at::Tensor> tensors;
  if (!facts.dtype || c10::isQIntType(*facts.dtype)) return tensors;
  if (facts.shape.min_rank() == 0) tensors.push_back(at::empty({}, *facts.dtype));
  if (facts.shape.rank() != 0) tensors.push_back(at::empty({1}, *facts.dtype));
  return tensors;
}

Dtype promote(const Facts& a, const Facts& b) {
  if (!a.is_tensor() || !b.is_tensor()) {
    const Facts& tensor = a.is_tensor() ? a : b;
    const c10::TypeKind number = (a.is_tensor() ? b : a).type->kind();
    if (number == c10::TypeKind::IntType && tensor.dtype != c10::ScalarType::Bool) return tensor.dtype;
    return number == c10::TypeKind::FloatType && tensor.is_floating() ? tensor.dtype : std::nullopt;
  }
  if (a.dtype == b.dtype) return a.dtype;
  Dtype agreed;
  for (const at::Tensor& left : stand_ins(a)) {
    for (const at::Tensor& right : stand_ins(b)) {
      const c10::ScalarType dtype = at::result_type(left, right);
      if (agreed && agreed != dtype) return std::nullopt;
      agreed = dtype;
    }
  }
  return agreed;
}

// Layers and matrix products fail unless their operands have one dtype.
Dtype common_dtype(const Expr& expr) { return input(expr, 1).dtype ? input(expr, 1).dtype : input(expr).dtype; }

Dim conv_extent(Dim size, Dim kernel, const ConvAttrs& attrs, size_t axis) {
  if (!is_number(kernel)) return kUnknownDim;
  const int64_t stride = attrs.stride[axis];
  const int64_t lost = (attrs.dilation[axis] * (kernel - 1)) - attrs.pad_begin[axis] - attrs.pad_end[axis];
  if (attrs.transposed) return kUnknownDim;
  if (is_number(size)) return size > lost ? ((size - lost - 1) / stride) + 1 : kUnknownDim;
  return stride == 1 && lost == 0 ? size : kUnknownDim;
}

}  // namespace

Shape with_min_rank(Shape shape, int64_t rank) {
  if (shape.min_rank() < rank) shape.dims.insert(shape.dims.begin(), rank - shape.min_rank(), kUnknownDim);
  return shape;
}

Facts shared_facts(const Facts& first, const Facts& second) {
  Facts facts{.type = first.type};
  if (!first.is_tensor() || !second.is_tensor()) return facts;
  if (first.dtype == second.dtype) facts.dtype = first.dtype;
  facts.shape.open = first.shape.open || first.shape.rank() != second.shape.rank();
  for (int64_t axis = -std::min(first.shape.min_rank(), second.shape.min_rank()); axis < 0; ++axis) {
    const Dim dim = first.shape.at(axis);
    facts.shape.dims.push_back(is_number(dim) && dim == second.shape.at(axis) ? dim : kUnknownDim);
  }
  return facts;
}

Facts same(const Expr& expr) { return input(expr); }

Facts floating(const Expr& expr) {
  return {.dtype = input(expr).is_floating() ? input(expr).dtype : std::nullopt, .shape = input(expr).shape};
}

Facts attribute(const Expr& expr) { return expr.attrs<AttributeAttrs>().is_state ? Facts{} : input(expr); }

Facts cast(const Expr& expr) { return {.dtype = expr.attrs<CastAttrs>().dtype, .shape = input(expr).shape}; }

Shape broadcast(const Expr& expr) {
  Shape shape = Shape::of({});
  for (const Value* operand : expr.operands()) {
    const c10::TypeKind kind = operand->facts().type->kind();
    if (kind == c10::TypeKind::TensorType || kind == c10::TypeKind::OptionalType) {
      shape = broadcast_pair(shape, operand->shape());
    }
  }
  return shape;
}

Facts arithmetic(const Expr& expr) {
  return {.dtype = promote(input(expr), input(expr, 1)), .shape = broadcast(expr)};
}

Facts division(const Expr& expr) {
  Facts facts = arithmetic(expr);
  if (!facts.is_floating()) facts.dtype.reset();
  return facts;
}

Facts threshold(const Expr& expr) {
  const Facts& low = input(expr, 2);
  const Facts& high = input(expr, 3);
  const bool are_reals =
      low.type->kind() == c10::TypeKind::FloatType && high.type->kind() == c10::TypeKind::FloatType;
  return {.dtype = are_reals ? c10::get_default_dtype_as_scalartype() : promote(low, high),
          .shape = broadcast(expr)};
}

Facts dequantize(const Expr& expr) { return {.dtype = input(expr, 1).dtype, .shape = broadcast(expr)}; }

Facts conv(const Expr& expr) {
  const auto& attrs = expr.attrs<ConvAttrs>();
  const int64_t spatial_rank = std::ssize(attrs.stride);
  const Shape& weight = input(expr, 1).shape;
  Shape shape = with_min_rank(input(expr).shape, spatial_rank + (attrs.batch_optional ? 1 : 2));
  shape.open = shape.open && shape.min_rank() < spatial_rank + 2;

  Dim channels = weight.at(attrs.transposed ? 1 : 0);
  if (attrs.transposed) channels = is_number(channels) ? channels * attrs.groups : kUnknownDim;
  const int64_t channel_index = shape.min_rank() - spatial_rank - 1;
  shape.dims[channel_index] = channels;
  for (int64_t axis = 0; axis < spatial_rank; ++axis) {
    Dim& dim = shape.dims[channel_index + 1 + axis];
    dim = conv_extent(dim, weight.at(axis - spatial_rank), attrs, axis);
  }
  return {.dtype = common_dtype(expr), .shape = shape};
}

Facts linear(const Expr& expr) {
  const Shape& bias = input(expr, 2).shape;
  if (input(expr, 1).shape.rank() != 2 || (!expr.operand(2)->is_none() && bias.rank() != 1)) {
    return {.dtype = common_dtype(expr)};
  }
  Shape shape = with_min_rank(input(expr).shape, 1);
  shape.dims.back() = input(expr, 1).shape.at(0);
  return {.dtype = common_dtype(expr), .shape = shape};
}

Facts batch_norm(const Expr& expr) {
  Facts facts = input(expr);
  const Dim channels = input(expr, 3).shape.at(-1);
  if (const auto index = facts.shape.index_of(1); index && is_number(channels)) facts.shape.dims[*index] = channels;
  return facts;
}

Facts layer_norm(const Expr& expr) {
  const Ints& normalized = expr.attrs<LayerNormAttrs>().shape;
  Shape shape = with_min_rank(input(expr).shape, std::ssize(normalized));
  std::ranges::copy_backward(normalized, shape.dims.end());
  return {.dtype = input(expr).dtype, .shape = shape};
}

Facts matmul(const Expr& expr) {
  Shape left = input(expr).shape;
  Shape right = input(expr, 1).shape;
  if (left.min_rank() < 2 || right.min_rank() < 2) return {.dtype = common_dtype(expr)};
  left.dims.back() = 1;
  right.dims[right.dims.size() - 2] = 1;
  return {.dtype = common_dtype(expr), .shape = broadcast_pair(left, right)};
}

Facts attention(const Expr& expr) {
  const auto rank = input(expr).shape.rank();
  const bool same_rank = rank && input(expr, 1).shape.rank() == rank && input(expr, 2).shape.rank() == rank;
  return {.dtype = common_dtype(expr), .shape = same_rank ? Shape::of_rank(*rank) : Shape{}};
}

Facts pool(const Expr& expr) {
  const int64_t spatial_rank = std::ssize(expr.attrs<PoolAttrs>().kernel);
  Shape shape = with_min_rank(input(expr).shape, spatial_rank + 1);
  std::fill(shape.dims.end() - spatial_rank, shape.dims.end(), kUnknownDim);
  return {.dtype = input(expr).dtype, .shape = shape};
}

Facts global_pool(const Expr& expr) {
  const auto [spatial_rank, flat] = expr.attrs<GlobalPoolAttrs>();
  Shape shape = with_min_rank(input(expr).shape, spatial_rank);  // ATen does not insist on channels.
  shape.dims.resize(shape.dims.size() - spatial_rank);
  if (!flat) shape.dims.append(spatial_rank, 1);
  return {.dtype = input(expr).dtype, .shape = shape};
}

Facts reduce(const Expr& expr) {
  const auto& attrs = expr.attrs<ReduceAttrs>();
  Facts facts = floating(expr);
  const Shape& from = input(expr).shape;
  std::vector<bool> reduced(from.dims.size(), attrs.axes.empty());
  for (const int64_t axis : attrs.axes) {
    const auto index = from.index_of(axis);
    if (!index) return {.dtype = facts.dtype};
    reduced[*index] = true;
  }
  facts.shape = {{}, from.open && (attrs.keep_axes || !attrs.axes.empty())};
  for (size_t i = 0; i < reduced.size(); ++i) {
    if (!reduced[i] || attrs.keep_axes) facts.shape.dims.push_back(reduced[i] ? 1 : from.dims[i]);
  }
  return facts;
}

}  // namespace tracefold::rules
