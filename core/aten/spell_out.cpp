#include <tracefold/core/aten/spell_out.h>

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ir/copy.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/support/error.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <unordered_set>

namespace tracefold {
namespace {

// A value of the graph, or something to make a constant of.
struct Argument {
  Argument(Value* existing) : value(existing) {}
  template <class T>
    requires(!std::is_convertible_v<T, Value*> && !std::input_iterator<T>)
  Argument(T literal) : constant(std::move(literal)) {}

  Value* value = nullptr;
  c10::IValue constant;
};

// Integer tensors reject some arguments unless they are integers too.
c10::IValue number(double value) {
  constexpr double kLargestExact = 1e15;
  if (value == std::trunc(value) && std::abs(value) < kLargestExact) return static_cast<int64_t>(value);
  return value;
}

// An activation may overwrite its operand, and so save an allocation, when nothing else can see that memory.
bool may_overwrite_operand(const Expr& expr) {
  if (!has_trait(expr, Trait::Activation)) return false;
  const Value& x = *expr.operand(0);
  const Expr* producer = x.producer();
  return producer != nullptr && producer->parent() == expr.parent() && x.uses().size() == 1 && !x.pins().any() &&
         x.facts().is_floating() &&
         (has_trait(*producer, Trait::Layer | Trait::Sums) || producer->op() == Op::BatchNorm);
}

class Speller {
 public:
  Speller(Graph& graph, Expr& expr, bool in_place) : graph_(&graph), expr_(&expr), in_place_(in_place) {}

  /// Empty for the structural ops, which stay.
  Values spell() {
    if (expr_->op() == Op::Split) return split();
    Value* result = single();
    return result != nullptr ? Values{result} : Values{};
  }

 private:
  Value* x(size_t slot = 0) const { return expr_->operand(slot); }

  template <class T>
  const T& attrs() const {
    return expr_->attrs<T>();
  }

  Expr* emit(Op op, Values operands, Attrs attributes, std::vector<c10::TypePtr> types) {
    return graph_->insert(expr_,
                          {op, std::move(operands), std::move(attributes), std::move(types), expr_->origin()});
  }

  Value* call(const std::string& name, const std::vector<Argument>& arguments) {
    Values operands;
    for (const Argument& given : arguments) {
      operands.push_back(given.value != nullptr ? given.value : graph_->constant(given.constant));
    }
    ExprSpec spec = call_of(*graph_, name, std::move(operands));
    spec.origin = expr_->origin();
    return graph_->insert(expr_, std::move(spec))->result();
  }

  Value* activation(const std::string& name, const std::vector<Argument>& arguments) {
    return call(in_place_ ? name + "_" : name, arguments);
  }

  Value* list(std::span<Value* const> elements, const c10::TypePtr& type) {
    return emit(Op::List, {elements.begin(), elements.end()}, {}, {c10::ListType::create(type)})->result();
  }

  Value* single() {
    switch (expr_->op()) {
      case Op::Conv:
        return conv();
      case Op::BatchNorm:
        return call("aten::batch_norm",
                    {x(), x(1), x(2), x(3), x(4), x(3)->is_none(), 0.0, attrs<BatchNormAttrs>().epsilon, true});
      case Op::LayerNorm:
        return call("aten::layer_norm",
                    {x(), attrs<LayerNormAttrs>().shape, x(1), x(2), attrs<LayerNormAttrs>().epsilon});
      case Op::Softmax:
        return call("aten::softmax.int", {x(), attrs<AxisAttrs>().axis});
      case Op::Attention: {
        const auto [scale, causal] = attrs<AttentionAttrs>();
        return call("aten::scaled_dot_product_attention",
                    {x(), x(1), x(2), x(3), 0.0, causal, scale != 0 ? c10::IValue(scale) : c10::IValue()});
      }
      case Op::Add:
        return commutative("aten::add.Tensor", "aten::add.Scalar");
      case Op::Mul:
        return commutative("aten::mul.Tensor", "aten::mul.Scalar");
      case Op::Min:
        return commutative("aten::minimum", "aten::clamp_max");
      case Op::Max:
        return commutative("aten::maximum", "aten::clamp_min");
      case Op::Sub:
        if (!x()->facts().is_tensor()) return call("aten::rsub.Scalar", {x(1), x()});
        return call(x(1)->facts().is_tensor() ? "aten::sub.Tensor" : "aten::sub.Scalar", {x(), x(1)});
      case Op::Div:
        if (!x()->facts().is_tensor()) return call("aten::mul.Scalar", {call("aten::reciprocal", {x(1)}), x()});
        return call(x(1)->facts().is_tensor() ? "aten::div.Tensor" : "aten::div.Scalar", {x(), x(1)});
      case Op::WeightedSum:
        return weighted_sum();
      case Op::Pow:
        return call("aten::pow.Tensor_Scalar", {x(), attrs<PowAttrs>().exponent});
      case Op::Softplus:
        return call("aten::softplus", {x()});
      case Op::Clamp:
        return clamp();
      case Op::LeakyRelu:
        return activation("aten::leaky_relu", {x(), attrs<LeakyReluAttrs>().slope});
      case Op::Gelu:
        return call("aten::gelu", {x(), std::string(attrs<GeluAttrs>().tanh ? "tanh" : "none")});
      case Op::MaxPool:
      case Op::AvgPool:
        return pool();
      case Op::GlobalPool:
        return global_pool();
      case Op::Mean:
        return reduce("aten::mean.dim");
      case Op::Sum:
        return reduce("aten::sum.dim_IntList");
      case Op::ReduceMax:
        return reduce("aten::amax");
      case Op::ReduceMin:
        return reduce("aten::amin");
      default:
        if (info(expr_->op()).aten.empty()) return movement();
        return activation(std::string(info(expr_->op()).aten),
                          {expr_->operands().begin(), expr_->operands().end()});
    }
  }

  Value* movement() {
    switch (expr_->op()) {
      case Op::Reshape:
        return call(attrs<ReshapeAttrs>().must_view ? "aten::view" : "aten::reshape",
                    {x(), list(std::span(expr_->operands()).subspan(1), c10::IntType::get())});
      case Op::Flatten:
        return call("aten::flatten.using_ints", {x(), attrs<AxisPairAttrs>().first, attrs<AxisPairAttrs>().second});
      case Op::Squeeze:
        return call("aten::squeeze.dim", {x(), attrs<AxisAttrs>().axis});
      case Op::Unsqueeze:
        return call("aten::unsqueeze", {x(), attrs<AxisAttrs>().axis});
      case Op::Permute:
        return call("aten::permute", {x(), attrs<AxesAttrs>().axes});
      case Op::Transpose:
        return call("aten::transpose.int", {x(), attrs<AxisPairAttrs>().first, attrs<AxisPairAttrs>().second});
      case Op::Slice: {
        const auto [axis, start, end, step] = attrs<SliceAttrs>();
        return call("aten::slice.Tensor", {x(), axis, start, end, step});
      }
      case Op::Select:
        return call("aten::select.int", {x(), attrs<SelectAttrs>().axis, attrs<SelectAttrs>().index});
      case Op::Flip:
        return call("aten::flip", {x(), attrs<AxesAttrs>().axes});
      case Op::Concat:
        return call("aten::cat", {list(expr_->operands(), c10::TensorType::get()), attrs<AxisAttrs>().axis});
      case Op::Pad:
        return call("aten::constant_pad_nd", {x(), attrs<PadAttrs>().amounts, number(attrs<PadAttrs>().value)});
      case Op::Identity:
        return x();
      case Op::Contiguous:
        return call("aten::contiguous", {x()});
      case Op::Own:
      case Op::Clone:
        return call("aten::clone", {x()});
      case Op::Cast:
        return call("aten::to.dtype", {x(), attrs<CastAttrs>().dtype});
      default:
        return quantization();
    }
  }

  Value* quantization() {
    switch (expr_->op()) {
      case Op::FakeQuantize:
        return fake_quantize();
      case Op::Threshold:
        return threshold();
      case Op::Quantize:
        return quantize();
      case Op::Dequantize:
        return call("aten::mul.Tensor", {x(2)->is_none() ? x() : call("aten::sub.Tensor", {x(), x(2)}), x(1)});
      default:
        return nullptr;
    }
  }

  Value* with_gain() {
    Value* gain = expr_->operands().back();
    return gain->is_none() ? x()
                           : call(gain->is_immediate() ? "aten::mul.Scalar" : "aten::mul.Tensor", {x(), gain});
  }

  Value* fake_quantize() {
    const auto [min, max, per_channel, axis] = attrs<FakeQuantizeAttrs>();
    if (per_channel)
      return call("aten::fake_quantize_per_channel_affine", {with_gain(), x(1), x(2), axis, min, max});
    return call(
        fmt::format("aten::fake_quantize_per_tensor_affine{}", x(1)->facts().is_tensor() ? ".tensor_qparams" : ""),
        {with_gain(), x(1), x(2), min, max});
  }

  Value* threshold() {
    constexpr std::array kOverloads{"self", "ScalarOther", "ScalarSelf", "Scalar"};
    const auto is_number = [&](size_t slot) { return x(slot)->facts().is_tensor() ? 0 : 1; };
    Value* above = call(is_number(1) != 0 ? "aten::gt.Scalar" : "aten::gt.Tensor", {with_gain(), x(1)});
    return call(fmt::format("aten::where.{}", kOverloads.at(is_number(2) + (2 * is_number(3)))),
                {above, x(3), x(2)});
  }

  Value* quantize() {
    const auto [scale, zero_point, max] = attrs<QuantizeAttrs>();
    if (scale != 0) return call("aten::fake_quantize_per_tensor_affine", {x(), scale, zero_point, int64_t{0}, max});
    Value* largest = call("aten::amax", {call("aten::abs", {x()}), Ints{-1}, true});
    Value* step = call("aten::clamp_min", {call("aten::div.Scalar", {largest, 127.0}), double{FLT_MIN}});
    return call("aten::mul.Tensor", {call("aten::round", {call("aten::div.Tensor", {x(), step})}), step});
  }

  Value* conv() {
    const auto& conv = attrs<ConvAttrs>();
    const size_t rank = conv.stride.size();
    Value* input = x();
    Ints padding(rank);
    Ints uneven;
    for (size_t axis = rank; axis-- > 0;) {
      padding[axis] = std::min(conv.pad_begin[axis], conv.pad_end[axis]);
      uneven.insert(uneven.end(), {conv.pad_begin[axis] - padding[axis], conv.pad_end[axis] - padding[axis]});
    }
    if (conv.pad_begin != conv.pad_end) input = call("aten::constant_pad_nd", {input, uneven});
    if (!conv.batch_optional) {
      return call("aten::convolution", {input, x(1), x(2), conv.stride, padding, conv.dilation, conv.transposed,
                                        conv.output_padding, conv.groups});
    }
    if (!conv.transposed) {
      return call(fmt::format("aten::conv{}d", rank),
                  {input, x(1), x(2), conv.stride, padding, conv.dilation, conv.groups});
    }
    return call(fmt::format("aten::conv_transpose{}d{}", rank, rank == 1 ? "" : ".input"),
                {input, x(1), x(2), conv.stride, padding, conv.output_padding, conv.groups, conv.dilation});
  }

  Value* commutative(const std::string& of_tensors, const std::string& with_number) {
    if (!x()->facts().is_tensor()) return call(with_number, {x(1), x()});
    return call(x(1)->facts().is_tensor() ? of_tensors : with_number, {x(), x(1)});
  }

  Value* weighted_sum() {
    const auto [left, right] = attrs<WeightedSumAttrs>();
    if (left == 1) return call("aten::add.Tensor", {x(), x(1), right});
    if (right == 1) return call("aten::add.Tensor", {x(1), x(), left});
    return call("aten::add.Tensor", {call("aten::mul.Scalar", {x(), left}), x(1), right});
  }

  Value* clamp() {
    const auto [min, max] = attrs<ClampAttrs>();
    if (max == kInfinity)
      return min == 0 ? activation("aten::relu", {x()}) : activation("aten::clamp_min", {x(), min});
    if (min == -kInfinity) return activation("aten::clamp_max", {x(), max});
    return activation("aten::hardtanh", {x(), min, max});
  }

  Value* pool() {
    const auto& pool = attrs<PoolAttrs>();
    if (expr_->op() == Op::MaxPool) {
      return call(fmt::format("aten::max_pool{}d", pool.kernel.size()),
                  {x(), pool.kernel, pool.stride, pool.padding, pool.dilation, pool.ceil_mode});
    }
    return call(fmt::format("aten::avg_pool{}d", pool.kernel.size()),
                {x(), pool.kernel, pool.stride, pool.padding, pool.ceil_mode, pool.count_padding});
  }

  Value* global_pool() {
    const auto [rank, flat] = attrs<GlobalPoolAttrs>();
    if (!flat) return call(fmt::format("aten::adaptive_avg_pool{}d", rank), {x(), Ints(rank, 1)});
    Ints axes;
    for (int64_t axis = -rank; axis < 0; ++axis) axes.push_back(axis);
    return call("aten::mean.dim", {x(), axes});
  }

  Value* reduce(const std::string& name) {
    return call(name, {x(), attrs<ReduceAttrs>().axes, attrs<ReduceAttrs>().keep_axes});
  }

  Values split() {
    const auto& split = attrs<SplitAttrs>();
    Value* pieces = nullptr;
    if (split.chunks > 0) {
      pieces = call("aten::chunk", {x(), split.chunks, split.axis});
    } else if (split.size > 0) {
      pieces = call("aten::split.Tensor", {x(), split.size, split.axis});
    } else {
      pieces = call("aten::split_with_sizes", {x(), split.sizes, split.axis});
    }
    return emit(Op::Unpack, {pieces}, {}, {expr_->results().size(), c10::TensorType::get()})->results();
  }

  Graph* graph_;
  Expr* expr_;
  bool in_place_;
};

void replace_by_calls(Graph& graph, Expr& expr, bool in_place) {
  const Values results = Speller(graph, expr, in_place).spell();
  if (results.empty()) return;
  for (size_t i = 0; i < results.size(); ++i) {
    if (expr.op() != Op::Identity) Graph::set_pins(results[i], expr.results()[i]->pins());
    Graph::replace_uses(expr.results()[i], results[i]);
  }
  graph.erase(&expr);
}

}  // namespace

void spell_out(Graph& graph) {
  for (Expr* expr : graph.exprs(Nesting::ControlFlow)) {
    if (expr->op() == Op::Fused) unfuse(graph, expr);
  }
  const std::vector<Expr*> exprs = graph.exprs();
  // Decided first, because spelling hides the traits of producers.
  std::unordered_set<const Expr*> in_place;
  for (const Expr* expr : exprs) {
    if (may_overwrite_operand(*expr)) in_place.insert(expr);
  }
  for (Expr* expr : exprs) replace_by_calls(graph, *expr, in_place.contains(expr));
}

void spell_out(Graph& graph, Expr& expr) { replace_by_calls(graph, expr, /*in_place=*/false); }

ExprSpec call_of(Graph& graph, const std::string& name, Values operands) {
  const auto callee = Callee::get(name);
  const c10::FunctionSchema& schema = *callee->schema();
  while (operands.size() < schema.arguments().size()) {
    operands.push_back(graph.constant(schema.arguments()[operands.size()].default_value().value_or(c10::IValue())));
  }
  ExprSpec spec{Op::Opaque, std::move(operands), OpaqueAttrs{callee}, {}};
  for (const c10::Argument& result : schema.returns()) spec.result_types.push_back(result.type());
  return spec;
}

}  // namespace tracefold
