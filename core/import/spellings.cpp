#include <tracefold/core/import/spellings.h>

#include <tracefold/core/aten/properties.h>
#include <tracefold/core/import/fake_quantizes.h>
#include <tracefold/core/ops/op_info.h>

#include <algorithm>
#include <unordered_map>

namespace tracefold {
namespace {

bool all_at_least(const Ints& list, int64_t least) {
  return std::ranges::all_of(list, [&](int64_t n) { return n >= least; });
}

Value* make_conv(Call& call, ConvAttrs attrs) {
  if (attrs.pad_end.empty()) attrs.pad_end = attrs.pad_begin;
  if (!attrs.transposed) attrs.output_padding.assign(attrs.stride.size(), 0);
  call.require(all_at_least(attrs.stride, 1) && all_at_least(attrs.dilation, 1) &&
               all_at_least(attrs.pad_begin, 0) && attrs.groups > 0);
  return call.make(Op::Conv, {call[0], call[1], call.tensor_or_none(2)}, std::move(attrs));
}

size_t spatial_rank(Call& call) {
  const auto rank = call[1]->shape().rank();
  const int64_t spatial = rank ? *rank - 2 : std::ssize(call.integers(3));
  call.require(spatial >= (rank ? 1 : 2) && spatial <= 3);
  return std::clamp<int64_t>(spatial, 1, 3);
}

Value* convolution(Call& call) {
  const size_t rank = spatial_rank(call);
  return make_conv(call, {call.integers(3, rank),
                          call.integers(4, rank),
                          {},
                          call.integers(5, rank),
                          call.integers(7, rank),
                          call.integer(8),
                          call.flag(6)});
}

Value* convolution_with_mode(Call& call) {
  const size_t rank = spatial_rank(call);
  ConvAttrs attrs{call.integers(3, rank), Ints(rank), Ints(rank), call.integers(5, rank), {},
                  call.integer(6),        false,      true};
  if (call.text(4) == "valid") return make_conv(call, attrs);
  for (size_t axis = 0; axis < rank; ++axis) {
    const Dim kernel = call[1]->shape().at(static_cast<int64_t>(axis) + 2);
    call.require(kernel > 0 && attrs.stride[axis] == 1);
    const int64_t total = attrs.dilation[axis] * (kernel - 1);
    attrs.pad_begin[axis] = total / 2;
    attrs.pad_end[axis] = total - (total / 2);
  }
  return make_conv(call, attrs);
}

template <size_t kRank>
Value* conv(Call& call) {
  return make_conv(call, {call.integers(3, kRank),
                          call.integers(4, kRank),
                          {},
                          call.integers(5, kRank),
                          {},
                          call.integer(6),
                          false,
                          true});
}

template <size_t kRank>
Value* conv_transpose(Call& call) {
  return make_conv(call, {call.integers(3, kRank),
                          call.integers(4, kRank),
                          {},
                          call.integers(7, kRank),
                          call.integers(5, kRank),
                          call.integer(6),
                          true,
                          true});
}

// Whether it is a matrix made from weights alone, which constant folding will turn into a constant.
bool is_weight_matrix(const Value& value) {
  constexpr int kMostSteps = 16;
  std::vector pending{&value};
  for (int steps = 0; steps < kMostSteps && !pending.empty(); ++steps) {
    const Value* next = pending.back();
    pending.pop_back();
    if (next->is_constant()) continue;
    if (next->producer() == nullptr || has_effect(*next->producer())) return false;
    pending.insert(pending.end(), next->producer()->operands().begin(), next->producer()->operands().end());
  }
  return pending.empty() && value.shape().rank() == 2 && value.facts().is_floating();
}

Value* linear_by_columns(Call& call, Value* x, Value* matrix, Value* bias) {
  return call.make(Op::Linear, {x, call.make(Op::Transpose, {matrix}, AxisPairAttrs{0, 1}), bias});
}

Value* matmul(Call& call) {
  if (is_weight_matrix(*call[1])) return linear_by_columns(call, call[0], call[1], call.constant({}));
  return call.make(Op::Matmul, {call[0], call[1]});
}

Value* addmm(Call& call) {
  const double beta = call.real(3);
  const double alpha = call.real(4);
  call.require(is_weight_matrix(*call[2]) && beta != 0 && alpha != 0);  // A zero factor hides NaN.
  const auto times = [&](Value* x, double factor) {
    return factor == 1 ? x : call.make(Op::Mul, {x, call.constant(factor)});
  };
  if (alpha == 1 && call[0]->shape().rank() == 1 && proven_equal(call[0]->shape().at(0), call[2]->shape().at(1))) {
    return linear_by_columns(call, call[1], call[2], times(call[0], beta));
  }
  return call.make(
      Op::Add, {times(linear_by_columns(call, call[1], call[2], call.constant({})), alpha), times(call[0], beta)});
}

Value* batch_norm(Call& call) {
  Value* mean = call.tensor_or_none(3);
  call.require(call.flag(5) == mean->is_none());
  return call.make(Op::BatchNorm,
                   {call[0], call.tensor_or_none(1), call.tensor_or_none(2), mean, call.tensor_or_none(4)},
                   BatchNormAttrs{call.real(7)});
}

// For an op that also gives indices or statistics, where nothing reads those.
Spelling first_result(Spelling spelling) {
  return [spelling = std::move(spelling)](Call& call) {
    const auto is_unread = [](const Value* result) { return result->uses().empty(); };
    call.require(std::ranges::all_of(std::span(call.expr().results()).subspan(1), is_unread));
    return spelling(call);
  };
}

Value* batch_norm_for_inference(Call& call) {
  return call.make(Op::BatchNorm, {call[0], call.tensor_or_none(1), call.tensor_or_none(2), call[3], call[4]},
                   BatchNormAttrs{call.real(6)});
}

Value* layer_norm(Call& call) {
  return call.make(Op::LayerNorm, {call[0], call.tensor_or_none(2), call.tensor_or_none(3)},
                   LayerNormAttrs{call.integers(1), call.real(4)});
}

Value* attention(Call& call) {
  const double scale = call.real_or(6, 0);
  call.require(call.real(4) == 0 && (scale != 0 || call[6]->is_none()) && !call.flag(7));
  return call.make(Op::Attention, {call[0], call[1], call[2], call.tensor_or_none(3)},
                   AttentionAttrs{scale, call.flag(5)});
}

// A tensor, or an immediate. A trace that was never saved still marks which 0-dim tensors were Python numbers.
Value* arithmetic_operand(Call& call, size_t slot) {
  Value* value = call[slot];
  if (slot == 1 && value->is_constant_tensor() && value->tensor().unsafeGetTensorImpl()->is_wrapped_number()) {
    value = call.constant(value->tensor().item());
  }
  call.require(value->facts().is_tensor() || value->is_immediate());
  return value;
}

template <Op kOp>
Value* binary(Call& call) {
  return call.make(kOp, {call[0], arithmetic_operand(call, 1)});
}

Value* sum(Call& call, Op op, Value* left, Value* right) {
  const double alpha = call.real(2);
  if (alpha == 1) return call.make(op, {left, right});
  call.require(left->facts().is_floating() && (right->facts().is_tensor() || right->is_immediate()));
  const double factor = op == Op::Add ? alpha : -alpha;
  if (const auto number = right->immediate()) return call.make(Op::Add, {left, call.constant(*number * factor)});
  return call.make(Op::WeightedSum, {left, right}, WeightedSumAttrs{1, factor});
}

Value* clamp(Call& call, double min, double max) {
  call.require(call[0]->facts().is_floating() && min <= max && (min != -kInfinity || max != kInfinity));
  return call.make(Op::Clamp, {call[0]}, ClampAttrs{min, max});
}

template <Op kOp, size_t kRank>
Value* pool(Call& call) {
  PoolAttrs attrs{
      .kernel = call.integers(1, kRank), .padding = call.integers(3, kRank), .dilation = Ints(kRank, 1)};
  attrs.stride = call.integers(2).empty() ? attrs.kernel : call.integers(2, kRank);
  attrs.ceil_mode = call.flag(kOp == Op::MaxPool ? 5 : 4);
  if (kOp == Op::MaxPool) {
    attrs.dilation = call.integers(4, kRank);
  } else {
    attrs.count_padding = call.flag(5);
    call.require(call.size() == 6 || call[6]->is_none());
  }
  call.require(all_at_least(attrs.stride, 1));
  return call.make(kOp, {call[0]}, std::move(attrs));
}

template <size_t kRank>
Value* adaptive_avg_pool(Call& call) {
  call.require(call.integers(1, kRank) == Ints(kRank, 1));
  return call.make(Op::GlobalPool, {call[0]}, GlobalPoolAttrs{kRank});
}

template <Op kOp>
Value* reduce(Call& call) {
  const bool has_axes = call.size() > 2;
  if (kOp == Op::Mean || kOp == Op::Sum) call.require(call[call.size() - 1]->is_none());  // The dtype.
  if (!has_axes) return call.make(kOp, {call[0]});
  return call.make(kOp, {call[0]}, ReduceAttrs{call[1]->is_none() ? Ints() : call.integers(1), call.flag(2)});
}

template <Op kOp>
Value* reduce_one_axis(Call& call) {
  return call.make(kOp, {call[0]}, ReduceAttrs{{call.integer(1)}, call.flag(2)});
}

template <bool kMustView>
Value* reshape(Call& call) {
  Values operands = call.elements(1);
  operands.insert(operands.begin(), call[0]);
  return call.make(Op::Reshape, std::move(operands), ReshapeAttrs{kMustView});
}

Value* slice(Call& call) {
  const SliceAttrs attrs{call.integer(1), call.integer_or(2, 0), call.integer_or(3, kToTheEnd), call.integer(4)};
  call.require(attrs.step > 0);
  return call.make(Op::Slice, {call[0]}, attrs);
}

Value* concat(Call& call) {
  Values operands = call.elements(0);
  call.require(!operands.empty());
  return call.make(Op::Concat, std::move(operands), AxisAttrs{call.integer(1)});
}

Value* pad(Call& call, double value) {
  constexpr double kLargestExact = 1e15;
  Ints amounts = call.integers(1);
  call.require(amounts.size() % 2 == 0 && (call[0]->facts().is_floating() || std::abs(value) < kLargestExact));
  return call.make(Op::Pad, {call[0]}, PadAttrs{std::move(amounts), value});
}

Value* cast(Call& call) {
  call.require(!call.flag(3) && call[4]->is_none());  // Neither a forced copy nor a memory format.
  return call.make(Op::Cast, {call[0]}, CastAttrs{static_cast<c10::ScalarType>(call.integer(1))});
}

template <Op kOp>
Value* along_axis(Call& call) {
  return call.make(kOp, {call[0]}, AxisAttrs{call.integer(1)});
}

template <Op kOp>
Value* along_axes(Call& call) {
  return call.make(kOp, {call[0]}, AxesAttrs{call.integers(1)});
}

template <Op kOp>
Value* along_axis_pair(Call& call) {
  return call.make(kOp, {call[0]}, AxisPairAttrs{call.integer(1), call.integer(2)});
}

// A core op that applies only under a condition on the call.
Spelling unary_if(Op op, bool (*condition)(Call&), const Attrs& attrs = {}) {
  return [=](Call& call) {
    call.require(condition(call));
    return call.make(op, {call[0]}, attrs);
  };
}

std::vector<std::pair<std::string, Spelling>> spellings() {
  const auto always = [](Call& /*call*/) { return true; };
  return {
      {"_convolution _convolution.deprecated convolution", convolution},
      {"_convolution_mode conv1d.padding conv2d.padding conv3d.padding", convolution_with_mode},
      {"conv1d", conv<1>},
      {"conv2d", conv<2>},
      {"conv3d", conv<3>},
      {"conv_transpose1d", conv_transpose<1>},
      {"conv_transpose2d.input", conv_transpose<2>},
      {"conv_transpose3d.input", conv_transpose<3>},
      {"linear", [](Call& c) { return c.make(Op::Linear, {c[0], c[1], c.tensor_or_none(2)}); }},
      {"matmul mm bmm", matmul},
      {"addmm", addmm},
      {"batch_norm", batch_norm},
      {"_native_batch_norm_legit_no_training", first_result(batch_norm_for_inference)},
      {"layer_norm native_layer_norm", first_result(layer_norm)},
      {"_softmax", [](Call& c) { return c.flag(2) ? nullptr : along_axis<Op::Softmax>(c); }},
      {"softmax.int", [](Call& c) { return c[2]->is_none() ? along_axis<Op::Softmax>(c) : nullptr; }},
      {"scaled_dot_product_attention", attention},

      {"add.Tensor add.Scalar", [](Call& c) { return sum(c, Op::Add, c[0], arithmetic_operand(c, 1)); }},
      {"sub.Tensor sub.Scalar", [](Call& c) { return sum(c, Op::Sub, c[0], arithmetic_operand(c, 1)); }},
      {"rsub.Tensor rsub.Scalar", [](Call& c) { return sum(c, Op::Sub, arithmetic_operand(c, 1), c[0]); }},
      {"mul.Tensor mul.Scalar multiply.Tensor multiply.Scalar", binary<Op::Mul>},
      {"div.Tensor div.Scalar divide.Tensor divide.Scalar true_divide.Tensor true_divide.Scalar", binary<Op::Div>},
      {"minimum min.other", [](Call& c) { return c.make(Op::Min, {c[0], c[1]}); }},
      {"maximum max.other", [](Call& c) { return c.make(Op::Max, {c[0], c[1]}); }},

      {"pow.Tensor_Scalar",
       [](Call& c) {
         return c[0]->facts().is_floating() ? c.make(Op::Pow, {c[0]}, PowAttrs{c.real(1)}) : nullptr;
       }},
      {"square", unary_if(Op::Pow, [](Call& c) { return c[0]->facts().is_floating(); })},
      {"softplus", unary_if(Op::Softplus, [](Call& c) { return c.real(1) == 1 && c.real(2) == 20; })},
      {"relu", unary_if(Op::Clamp, always)},
      {"relu6", [](Call& c) { return clamp(c, 0, 6); }},
      {"hardtanh clamp clip", [](Call& c) { return clamp(c, c.real_or(1, -kInfinity), c.real_or(2, kInfinity)); }},
      {"clamp_min", [](Call& c) { return clamp(c, c.real(1), kInfinity); }},
      {"clamp_max", [](Call& c) { return clamp(c, -kInfinity, c.real(1)); }},
      {"leaky_relu", [](Call& c) { return c.make(Op::LeakyRelu, {c[0]}, LeakyReluAttrs{c.real(1)}); }},
      {"gelu", [](Call& c) { return c.make(Op::Gelu, {c[0]}, GeluAttrs{c.text(1) == "tanh"}); }},

      {"max_pool1d", pool<Op::MaxPool, 1>},
      {"max_pool2d max_pool2d_with_indices", first_result(pool<Op::MaxPool, 2>)},
      {"max_pool3d", pool<Op::MaxPool, 3>},
      {"avg_pool1d", pool<Op::AvgPool, 1>},
      {"avg_pool2d", pool<Op::AvgPool, 2>},
      {"avg_pool3d", pool<Op::AvgPool, 3>},
      {"adaptive_avg_pool1d", adaptive_avg_pool<1>},
      {"adaptive_avg_pool2d", adaptive_avg_pool<2>},
      {"adaptive_avg_pool3d", adaptive_avg_pool<3>},
      {"mean mean.dim", reduce<Op::Mean>},
      {"sum sum.dim_IntList", reduce<Op::Sum>},
      {"max amax", reduce<Op::ReduceMax>},
      {"min amin", reduce<Op::ReduceMin>},
      {"max.dim", first_result(reduce_one_axis<Op::ReduceMax>)},
      {"min.dim", first_result(reduce_one_axis<Op::ReduceMin>)},

      {"reshape", reshape<false>},
      {"view", reshape<true>},
      {"flatten.using_ints", along_axis_pair<Op::Flatten>},
      {"squeeze.dim", along_axis<Op::Squeeze>},
      {"unsqueeze", along_axis<Op::Unsqueeze>},
      {"permute", along_axes<Op::Permute>},
      {"transpose.int", along_axis_pair<Op::Transpose>},
      {"t numpy_T", unary_if(
                        Op::Transpose, [](Call& c) { return c[0]->shape().rank() == 2; }, AxisPairAttrs{0, 1})},
      {"mT", unary_if(Op::Transpose, always, AxisPairAttrs{-2, -1})},
      {"slice.Tensor", slice},
      {"select.int", [](Call& c) { return c.make(Op::Select, {c[0]}, SelectAttrs{c.integer(1), c.integer(2)}); }},
      {"flip", along_axes<Op::Flip>},
      {"cat concat concatenate", concat},
      {"constant_pad_nd", [](Call& c) { return pad(c, c.real(2)); }},
      {"pad", [](Call& c) { return c.text(2) == "constant" ? pad(c, c.real_or(3, 0)) : nullptr; }},
      {"dropout dropout_ feature_dropout feature_dropout_ alpha_dropout alpha_dropout_ feature_alpha_dropout "
       "feature_alpha_dropout_",
       unary_if(Op::Identity, [](Call& c) { return !c.flag(2); })},
      {"alias detach", unary_if(Op::Identity, always)},
      {"contiguous", unary_if(Op::Contiguous, [](Call& c) { return c.integer(1) == 0; })},
      {"clone", unary_if(Op::Clone, [](Call& c) { return c[1]->is_none(); })},
      {"to.dtype", cast},

      {"fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine.tensor_qparams "
       "fake_quantize_per_channel_affine",
       fake_quantize},
      {"_fake_quantize_learnable_per_tensor_affine _fake_quantize_learnable_per_channel_affine",
       learnable_fake_quantize},
      {"where.self where.Scalar where.ScalarSelf where.ScalarOther", threshold},
  };
}

std::unordered_map<std::string, Spelling> make_table() {
  std::unordered_map<std::string, Spelling> table;
  for (const auto& [names, spelling] : spellings()) {
    for (const std::string& name : qualified_names(names)) table.emplace(name, spelling);
  }
  for (const OpInfo& row : core_ops()) {
    if (row.aten.empty()) continue;
    table.try_emplace(std::string(row.aten),
                      [op = row.op](Call& call) { return call.make(op, call.expr().operands()); });
  }
  return table;
}

const std::unordered_map<std::string, Spelling>& table() {
  static const std::unordered_map<std::string, Spelling> by_name = make_table();
  return by_name;
}

}  // namespace

const Spelling* find_spelling(const std::string& qualified_name) {
  const auto found = table().find(qualified_name);
  return found != table().end() ? &found->second : nullptr;
}

std::vector<std::string> names_with_spellings() {
  const auto names = std::views::keys(table());
  return {names.begin(), names.end()};
}

}  // namespace tracefold
