// The ops that keep their ATen call. Their facts are those of the callee, in opaque_table.cpp.
#include <tracefold/core/ops/calls.h>

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ops/families/families.h>

#include <map>

namespace tracefold {
namespace {

bool gives_one_result(const Expr& expr) {
  return std::ranges::all_of(std::span(expr.results()).subspan(1),
                             [](const Value* result) { return result->uses().empty(); });
}

bool is_absent(const Expr& expr, std::string_view name) {
  const Value* argument = argument_named(expr, name);
  return argument == nullptr || argument->is_none();
}

// The name ends in that number, and a `d`.
int64_t axes_in_name(const Expr& expr) { return expr.callee()->name().end()[-2] - '0'; }

OpDefinition kept_as(Op op, std::string_view name, std::string_view calls) {
  return {.info = {op, name, rules::kAny, OpaqueAttrs{}}, .calls = calls};
}

}  // namespace

std::optional<bool> flag_named(const Expr& expr, std::string_view name) {
  const Value* flag = argument_named(expr, name);
  return flag != nullptr && flag->is_constant() && flag->constant().isBool()
             ? std::optional(flag->constant().toBool())
             : std::nullopt;
}

// The modes 0 and 1 are the sum and the mean.
std::optional<EmbeddingBagCall> EmbeddingBagCall::of(const Expr& expr) {
  const std::optional<double> mode = argument_named(expr, "mode")->immediate();
  if ((mode != 0 && mode != 1) || !gives_one_result(expr) || !is_absent(expr, "per_sample_weights") ||
      !is_absent(expr, "padding_idx") || flag_named(expr, "include_last_offset") != false)
    return std::nullopt;
  return {{mode == 1}};
}

std::optional<RmsNormCall> RmsNormCall::of(const Expr& expr) {
  const std::optional<double> epsilon =
      is_absent(expr, "eps") ? std::numeric_limits<float>::epsilon() : argument_named(expr, "eps")->immediate();
  if (!epsilon) return std::nullopt;
  return {{argument_named(expr, "normalized_shape"), argument_named(expr, "weight"), *epsilon}};
}

std::optional<GroupNormCall> GroupNormCall::of(const Expr& expr) {
  const std::optional<double> epsilon = argument_named(expr, "eps")->immediate();
  if (!epsilon || !gives_one_result(expr)) return std::nullopt;
  GroupNormCall call{std::nullopt,
                     argument_named(expr, "weight"),
                     argument_named(expr, "bias"),
                     *epsilon,
                     {argument_named(expr, "N"), argument_named(expr, "C"), argument_named(expr, "HxW")}};
  if (expr.callee()->is_aten("instance_norm")) {
    const bool has_no_memory = is_absent(expr, "running_mean") && is_absent(expr, "running_var");
    return has_no_memory && flag_named(expr, "use_input_stats") == true ? std::optional(call) : std::nullopt;
  }
  const Value* groups = argument_named(expr, expr.results().size() == 1 ? "num_groups" : "group");
  if (groups->immediate().value_or(0) < 1) return std::nullopt;
  call.groups = groups->constant().toInt();
  return call;
}

// The last argument asks for another dtype.
std::optional<LogSoftmaxCall> LogSoftmaxCall::of(const Expr& expr) {
  const bool keeps_dtype = expr.operand(2)->is_none() || flag_named(expr, "half_to_float") == false;
  if (!expr.operand(1)->is_immediate() || !keeps_dtype) return std::nullopt;
  return {{expr.operand(1)->constant().toInt()}};
}

// The `.vec` overloads take sizes or factors. The others take sizes, and end in an optional factor for each axis.
std::optional<ResizeCall> ResizeCall::of(const Expr& expr) {
  const bool is_linear = argument_named(expr, "align_corners") != nullptr;
  const std::optional<bool> aligns_corners = flag_named(expr, "align_corners");
  if (is_linear && !aligns_corners) return std::nullopt;
  const int64_t axes = axes_in_name(expr);
  ResizeCall call{is_linear, aligns_corners == true, expr.operand(1)};
  if (const Value* list = argument_named(expr, "scale_factors")) {
    if (!list->is_constant() || list->is_none() == call.sizes->is_none()) return std::nullopt;
    if (list->is_none()) call.factors.resize(axes);
    if (list->constant().isDoubleList())
      std::ranges::copy(list->constant().toDoubleVector(), std::back_inserter(call.factors));
  } else {
    for (const Value* factor : std::span(expr.operands()).last(axes)) {
      if (!factor->is_constant() || call.sizes->is_none()) return std::nullopt;
      call.factors.push_back(factor->immediate());
    }
  }
  return std::ssize(call.factors) == axes ? std::optional(call) : std::nullopt;
}

std::optional<PadCall> PadCall::of(const Expr& expr) {
  static const std::map<std::string, Mode> modes{{"constant", Mode::Constant},
                                                 {"reflect", Mode::Reflect},
                                                 {"replicate", Mode::Replicate},
                                                 {"circular", Mode::Circular}};
  const Value* value = argument_named(expr, "value");
  if (value == nullptr) {
    const bool reflects = expr.callee()->name().starts_with("aten::reflection");
    return {{reflects ? Mode::Reflect : Mode::Replicate, expr.operand(1), 0, axes_in_name(expr)}};
  }
  const Value* name = argument_named(expr, "mode");
  if ((name != nullptr && !name->is_constant()) || !(value->is_none() || value->is_immediate()))
    return std::nullopt;
  const auto mode = modes.find(name != nullptr ? name->constant().toStringRef() : "constant");
  const double number = value->immediate().value_or(0);
  if (mode == modes.end() || (mode->second != Mode::Constant && number != 0)) return std::nullopt;
  return {{mode->second, expr.operand(1), number}};
}

WhereCall WhereCall::of(const Expr& expr) {
  return expr.callee()->is_aten("masked_fill") ? WhereCall{expr.operand(1), expr.operand(2), expr.operand(0)}
                                               : WhereCall{expr.operand(0), expr.operand(1), expr.operand(2)};
}

std::optional<RecurrentCall> RecurrentCall::of(const Expr& expr) {
  const Callee& callee = *expr.callee();
  RecurrentCall call{callee.is_aten("rnn_tanh rnn_tanh_cell") ? Cell::Tanh : Cell::Relu,
                     argument_named(expr, "params")};
  if (callee.is_aten("lstm lstm_cell")) call.cell = Cell::Lstm;
  if (callee.is_aten("gru gru_cell")) call.cell = Cell::Gru;
  if (has_effect(expr)) return std::nullopt;
  if (call.parameters == nullptr) return call;

  const Value* layers = argument_named(expr, "num_layers");
  const std::optional<bool> has_biases = flag_named(expr, "has_biases");
  const std::optional<bool> is_bidirectional = flag_named(expr, "bidirectional");
  const std::optional<bool> is_batch_first = flag_named(expr, "batch_first");
  if (layers->immediate().value_or(0) < 1 || !has_biases || !is_bidirectional || !is_batch_first)
    return std::nullopt;
  return {{call.cell, call.parameters, layers->constant().toInt(), *is_bidirectional ? 2 : 1, *has_biases,
           *is_batch_first}};
}

rules::Family rules::call_ops() {
  return {
      kept_as(Op::Embedding, "embedding", "embedding"),
      kept_as(Op::EmbeddingBag, "embedding_bag", "embedding_bag embedding_bag.padding_idx"),
      kept_as(Op::RmsNorm, "rms_norm", "rms_norm"),
      kept_as(Op::GroupNorm, "group_norm", "group_norm native_group_norm instance_norm"),
      kept_as(Op::LogSoftmax, "log_softmax", "log_softmax.int _log_softmax"),
      kept_as(
          Op::Resize, "resize",
          "upsample_nearest1d upsample_nearest1d.vec upsample_nearest2d upsample_nearest2d.vec upsample_nearest3d "
          "upsample_nearest3d.vec upsample_linear1d upsample_linear1d.vec upsample_bilinear2d "
          "upsample_bilinear2d.vec upsample_trilinear3d upsample_trilinear3d.vec"),
      kept_as(Op::PadWithMode, "pad_with_mode",
              "pad constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d "
              "replication_pad2d replication_pad3d"),
      kept_as(Op::Where, "where", "where.self where.ScalarSelf where.ScalarOther masked_fill.Scalar"),
      kept_as(Op::Recurrent, "recurrent",
              "lstm.input gru.input rnn_tanh.input rnn_relu.input lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell"),
  };
}

}  // namespace tracefold
