#include <tracefold/core/ops/opaque_table.h>

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/import/guards.h>
#include <tracefold/core/ops/axis_rules.h>
#include <tracefold/core/ops/cached_attention.h>
#include <tracefold/core/ops/shape_rules.h>

#include <ATen/ops/ones.h>

#include <algorithm>
#include <vector>

namespace tracefold {
namespace {

const Facts& input(const Expr& expr) { return expr.operand(0)->facts(); }

// The dtype of a pointwise op's result is found by calling it on single elements.
Facts pointwise(const Expr& expr) {
  Facts facts{.shape = rules::broadcast(expr)};
  Stack stack;
  for (const Value* operand : expr.operands()) {
    const Facts& known = operand->facts();
    if (known.is_tensor() && known.dtype && (known.shape.min_rank() > 0 || !known.shape.open)) {
      if (c10::isQIntType(*known.dtype)) return facts;
      stack.emplace_back(known.shape.rank() == 0 ? at::ones({}, *known.dtype) : at::ones({1}, *known.dtype));
    } else if (operand->is_constant()) {
      stack.push_back(operand->constant());
    } else {
      return facts;
    }
  }
  try {
    expr.callee()->call(stack);
    facts.dtype = stack.front().toTensor().scalar_type();
  } catch (const std::exception&) {
    facts.dtype.reset();  // It will fail at run time too, and say why there.
  }
  return facts;
}

Facts same_dtype(const Expr& expr) { return {.dtype = input(expr).dtype}; }

Facts broadcast(const Expr& expr) { return {.shape = rules::broadcast(expr)}; }

// A choice between a tensor and a number.
template <size_t kTensor, size_t kNumber>
Facts chosen(const Expr& expr) {
  const Facts& tensor = expr.operand(kTensor)->facts();
  const bool keeps_dtype = tensor.is_floating() && expr.operand(kNumber)->is_immediate();
  return {.dtype = keeps_dtype ? tensor.dtype : std::nullopt, .shape = rules::broadcast(expr)};
}

// Integers are summed in a wider dtype.
Facts accumulated(const Expr& expr) {
  return argument_named(expr, "dtype")->is_none() ? rules::floating(expr) : Facts{.shape = input(expr).shape};
}

// A trace hands a size to a parameter that takes any number by way of a tensor.
const Value* unwrapped(const Value* number) {
  const auto operand_of = [](const Value& value, std::string_view name) -> const Value* {
    const Expr* call = value.produced_by(Op::Opaque);
    return call != nullptr && call->callee()->name() == name && !value.pins().any() ? call->operand(0) : nullptr;
  };
  const Value* tensor = operand_of(*number, "aten::ScalarImplicit");
  const Value* size = tensor != nullptr ? operand_of(*tensor, "prim::NumToTensor") : nullptr;
  return size != nullptr ? size : number;
}

Facts arange(const Expr& expr) {
  const Value* start = argument_named(expr, "start");
  const Value* step = argument_named(expr, "step");
  const bool counts = (start == nullptr || start->immediate() == 0) && (step == nullptr || step->immediate() == 1);
  const Value* dtype = argument_named(expr, "dtype");
  const auto is_integer = [](const Value* value) {
    return value == nullptr || unwrapped(value)->facts().type == c10::IntType::get();
  };
  const bool has_integers = is_integer(start) && is_integer(step) && is_integer(argument_named(expr, "end")) &&
                            (dtype->is_none() || dtype->immediate() == static_cast<int>(at::kLong));
  return {.dtype = has_integers ? std::optional(at::kLong) : std::nullopt,
          .shape = Shape::of({counts ? rules::dim_of(*unwrapped(argument_named(expr, "end"))) : kUnknownDim})};
}

Facts same_rank(const Expr& expr) {
  Facts facts = input(expr);
  std::ranges::fill(facts.shape.dims, kUnknownDim);
  return facts;
}

// An op that takes a dtype, or none to keep its operand's.
Facts converted(const Expr& expr) {
  const Value& dtype = *argument_named(expr, "dtype");
  if (dtype.is_none()) return input(expr);
  return {.dtype = dtype.is_immediate() ? std::optional(dtype.constant().toScalarType()) : std::nullopt,
          .shape = input(expr).shape};
}
Facts type_as(const Expr& expr) { return {.dtype = expr.operand(1)->facts().dtype, .shape = input(expr).shape}; }

Facts expand_as(const Expr& expr) { return {.dtype = input(expr).dtype, .shape = expr.operand(1)->shape()}; }

Facts vector_norm(const Expr& expr) {
  if (!input(expr).is_floating() || !argument_named(expr, "dtype")->is_none()) return {};
  const Value& keeps_axes = *argument_named(expr, "keepdim");
  return keeps_axes.is_constant() && keeps_axes.constant().toBool() ? same_rank(expr) : same_dtype(expr);
}

Facts embedding(const Expr& expr) {
  Shape shape = expr.operand(1)->shape();
  shape.dims.push_back(input(expr).shape.at(1));
  return {.dtype = input(expr).dtype, .shape = shape};
}

Facts attended(const Expr& expr) {
  const Shape& queries = input(expr).shape;
  return {.dtype = input(expr).dtype,
          .shape = Shape::of({queries.at(0), queries.at(1), expr.operand(2)->shape().at(-1)})};
}

Shape shape_from(const Value* sizes) {
  Shape shape = Shape::of({});
  if (sizes->is_constant()) {
    for (const int64_t size : sizes->constant().toIntVector()) shape.dims.push_back(std::max(size, kUnknownDim));
  } else if (const Expr* list = sizes->produced_by(Op::List); list != nullptr && sizes->uses().size() == 1) {
    for (const Value* size : list->operands()) shape.dims.push_back(rules::dim_of(*size));
  } else {
    shape = {};
  }
  return shape;
}

// A size of -1 keeps the operand's.
Facts expand(const Expr& expr) {
  const Value& sizes = *expr.operand(1);
  Shape shape = shape_from(&sizes);
  for (int64_t i = 0; i < shape.min_rank(); ++i) {
    if (sizes.is_constant() ? sizes.constant().toIntList().get(i) == -1
                            : sizes.producer()->operand(i)->immediate() == -1)
      shape.dims[i] = input(expr).shape.at(i - shape.min_rank());
  }
  return {.dtype = input(expr).dtype, .shape = shape};
}

Facts filled(const Expr& expr) { return {.shape = shape_from(argument_named(expr, "size"))}; }

Facts indices(const Expr& /*expr*/) { return {.dtype = at::kLong}; }

Facts gathered(const Expr& expr) { return {.dtype = input(expr).dtype, .shape = expr.operand(2)->shape()}; }

template <int64_t kSpatialRank>
Facts resize(const Expr& expr) {
  Shape shape = rules::with_min_rank(input(expr).shape, kSpatialRank + 1);
  std::fill(shape.dims.end() - kSpatialRank, shape.dims.end(), kUnknownDim);
  return {.dtype = input(expr).dtype, .shape = shape};
}

template <int64_t kSpatialRank>
rules::Axis resize_axis(const Expr& /*expr*/, int64_t axis) {
  return axis < -kSpatialRank ? rules::Axis(axis) : std::nullopt;
}

// For ops like narrow(x, axis, ...), which change the axis that their second operand names.
rules::Axis other_axis(const Expr& expr, int64_t axis) {
  if (!expr.operand(1)->is_immediate()) return std::nullopt;
  const rules::Axis changed = input(expr).shape.from_end(expr.operand(1)->constant().toInt());
  return changed && changed != axis ? rules::Axis(axis) : std::nullopt;
}

Facts one_axis_resized(const Expr& expr) {
  Facts facts = input(expr);
  for (int64_t axis = -facts.shape.min_rank(); axis < 0; ++axis) {
    if (!other_axis(expr, axis)) facts.shape.dims[facts.shape.min_rank() + axis] = kUnknownDim;
  }
  return facts;
}

// The first so many, as of a table of positions, are as many if the model refuses to ask for more than there are.
Facts sliced(const Expr& expr) {
  Facts facts = one_axis_resized(expr);
  const Value& end = *argument_named(expr, "end");
  const auto axis =
      expr.operand(1)->is_immediate() ? facts.shape.index_of(expr.operand(1)->constant().toInt()) : std::nullopt;
  if (axis && argument_named(expr, "start")->immediate() == 0 && argument_named(expr, "step")->immediate() == 1 &&
      is_number(input(expr).shape.dims[*axis]) && is_guarded_up_to(end, input(expr).shape.dims[*axis]))
    facts.shape.dims[*axis] = rules::dim_of(end);
  return facts;
}

rules::Axis unindexed_axis(const Expr& expr, int64_t axis) {
  const auto index = as_axis_index(expr);
  const rules::Axis changed = index ? input(expr).shape.from_end(index->axis) : std::nullopt;
  return changed && changed != axis ? rules::Axis(axis) : std::nullopt;
}

Facts indexed(const Expr& expr) {
  const auto index = as_axis_index(expr);
  Facts facts = input(expr);
  const auto place = index ? facts.shape.index_of(index->axis) : std::nullopt;
  if (!index || !place) return same_dtype(expr);
  facts.shape.dims[*place] = index->indices->shape().at(0);
  return facts;
}

struct Row {
  std::string_view names;  // With the overload, to mean that one alone.
  OpInfo info;
};

OpInfo row(Facts (*infer)(const Expr&), Commutes (*commutes)(const Expr&) = nullptr,
           rules::Axis (*axis)(const Expr&, int64_t) = nullptr, Trait traits = Trait::None) {
  return {Op::Opaque, "opaque", -1, OpaqueAttrs{}, infer, traits, commutes, axis};
}

std::vector<Row> make_rows() {
  using rules::any_affine;
  using rules::order_only;
  return {
      {"adaptive_avg_pool1d upsample_nearest1d upsample_linear1d _upsample_nearest_exact1d reflection_pad1d "
       "replication_pad1d",
       row(resize<1>, any_affine, resize_axis<1>)},
      {"adaptive_avg_pool2d upsample_nearest2d upsample_bilinear2d upsample_bicubic2d _upsample_nearest_exact2d "
       "reflection_pad2d replication_pad2d",
       row(resize<2>, any_affine, resize_axis<2>)},
      {"adaptive_avg_pool3d upsample_nearest3d upsample_trilinear3d _upsample_nearest_exact3d",
       row(resize<3>, any_affine, resize_axis<3>)},
      {"adaptive_max_pool1d", row(resize<1>, order_only, resize_axis<1>)},
      {"adaptive_max_pool2d", row(resize<2>, order_only, resize_axis<2>)},
      {"adaptive_max_pool3d", row(resize<3>, order_only, resize_axis<3>)},
      {"slice.Tensor", row(sliced, any_affine, other_axis, Trait::View)},
      {"narrow.", row(one_axis_resized, any_affine, other_axis, Trait::View)},
      {"index.Tensor index_select.", row(indexed, any_affine, unindexed_axis)},
      {"gather.", row(gathered, any_affine)},
      {"argmax. argmin.", row(indices)},
      {"repeat", row(same_dtype, any_affine)},
      {"zeros. ones. full. new_zeros. new_ones. new_full.", row(filled)},
      {"zeros_like. ones_like. full_like.", row(converted)},
      {"select.int squeeze. squeeze.dims reshape_as unflatten.int movedim numpy_T mT t",
       row(same_dtype, any_affine, nullptr, Trait::View)},
      {"expand", row(expand, any_affine, nullptr, Trait::View)},
      {"expand_as", row(expand_as, nullptr, nullptr, Trait::View)},
      {"linalg_vector_norm", row(vector_norm)},
      {"roll", row(rules::same, any_affine)},
      {"clone", row(rules::same, nullptr, nullptr, Trait::Elementwise)},
      {"pixel_shuffle pixel_unshuffle channel_shuffle", row(same_rank, any_affine)},
      {"pad", row(same_rank)},
      {"group_norm instance_norm rms_norm _weight_norm", row(rules::same)},
      {"log_softmax.int softmax.int to.dtype to.device to.dtype_layout _to_copy", row(converted)},
      {"copy. fill index_put. slice_scatter select_scatter diagonal_scatter", row(rules::same)},
      {"type_as", row(type_as, nullptr, nullptr, Trait::View)},
      {"embedding", row(embedding)},
      {kCachedAttention, row(attended)},
      {"arange. arange.start arange.start_step", row(arange)},
      {"cumsum.", row(accumulated)},
      {"where.ScalarOther", row(chosen<1, 2>)},
      {"where.ScalarSelf", row(chosen<2, 1>)},
      {"where.Scalar __and__.Tensor __or__.Tensor", row(broadcast)},
  };
}

const std::unordered_map<std::string, OpInfo>& table() {
  static const auto by_name = [] {
    std::unordered_map<std::string, OpInfo> all;
    for (const Row& known : make_rows()) {
      for (const std::string& name : qualified_names(known.names)) all.emplace(name, known.info);
    }
    return all;
  }();
  return by_name;
}

}  // namespace

const OpInfo& opaque_info(std::string_view name, std::string_view overload, bool is_pointwise) {
  static const OpInfo elementwise = row(pointwise, nullptr, nullptr, Trait::Elementwise | Trait::Joins);
  for (const std::string& key : {std::string(name), fmt::format("{}.{}", name, overload)}) {
    if (const auto found = table().find(key); found != table().end()) return found->second;
  }
  return is_pointwise ? elementwise : info(Op::Opaque);
}

std::vector<std::string> names_with_rules() {
  const auto names = std::views::keys(table());
  return {names.begin(), names.end()};
}

const OpInfo& in_place_info() {
  static const OpInfo known = row(rules::same);
  return known;
}

std::optional<AxisIndex> as_axis_index(const Expr& expr) {
  std::optional<AxisIndex> index;
  const std::string name = expr.callee() != nullptr ? expr.callee()->qualified_name() : "";
  if (name == "aten::index_select" && expr.operand(1)->is_immediate()) {
    index = {expr.operand(1)->constant().toInt(), expr.operand(2)};
  } else if (name == "aten::index.Tensor") {
    const Expr* list = expr.operand(1)->produced_by(Op::List);
    if (list == nullptr || list->result()->uses().size() != 1) return std::nullopt;
    for (int64_t axis = 0; axis < std::ssize(list->operands()); ++axis) {
      if (list->operand(axis)->is_none()) continue;
      if (index) return std::nullopt;
      index = {axis, list->operand(axis)};
    }
  }
  if (!index || index->indices->shape().rank() != 1) return std::nullopt;
  const auto dtype = index->indices->facts().dtype;
  return dtype == at::kLong || dtype == at::kInt ? index : std::nullopt;
}

}  // namespace tracefold
