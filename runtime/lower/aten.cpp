// Steps that call ATen. What an op will return is found by trying it, at plan time, on stand-ins for its operands.
#include <tracefold/core/aten/interpreter.h>
#include <tracefold/core/ir/copy.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/support/error.h>
#include <tracefold/runtime/lower/layouts.h>
#include <tracefold/runtime/lower/rules.h>
#include <tracefold/runtime/partition.h>

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>

namespace tracefold::runtime {
namespace {

// One expression, with the lists that it reads, as a function of the values that are not constants.
class Call {
 public:
  explicit Call(Expr& expr) : Call(extract(with_lists(expr), expr.results())) {}

  const Values& inputs() const { return inputs_; }
  Stack operator()(Stack arguments) const { return interpreter_->run(std::move(arguments)); }

 private:
  explicit Call(const Extract& extracted)
      : inputs_(extracted.inputs), interpreter_(std::make_shared<const Interpreter>(extracted.graph)) {}

  static std::vector<Expr*> with_lists(Expr& expr) {
    std::vector<Expr*> exprs;
    for (const Value* operand : expr.operands()) {
      if (Expr* list = operand->produced_by(Op::List)) exprs.push_back(list);
    }
    exprs.push_back(&expr);
    return exprs;
  }

  Values inputs_;
  std::shared_ptr<const Interpreter> interpreter_;
};

bool is_static(const Builder& builder, const Value* value) {
  const Expr* list = value->produced_by(Op::List);
  return list == nullptr ? builder.is_static(*value)
                         : std::ranges::all_of(list->operands(),
                                               [&](const Value* element) { return builder.is_static(*element); });
}

// An op that only selects or rearranges elements can do so on bytes.
View operand_for(Builder& builder, const Expr& expr, const Value& input) {
  const bool takes_bytes = has_trait(expr, Trait::View) && expr.op() != Op::Opaque && expr.op() != Op::Cast;
  return takes_bytes && !builder.is_static(input) ? builder.held(input) : builder.view(input);
}

Stack stand_ins(Builder& builder, const Expr& expr, const Values& inputs, std::optional<int> filler) {
  Stack stack;
  for (const Value* input : inputs) {
    if (builder.is_static(*input)) {
      stack.push_back(builder.static_value(*input));
      continue;
    }
    const View view = operand_for(builder, expr, *input);
    const at::Tensor memory = at::empty({view.extent()}, view.dtype);
    stack.emplace_back((filler ? memory.fill_(*filler) : memory).as_strided(view.sizes, view.strides));
  }
  return stack;
}

// Zeros are valid as indices, and ones as divisors.
std::pair<Stack, Stack> probe(Builder& builder, const Expr& expr, const Call& call) {
  const bool reads_elements = !has_trait(expr, Trait::View) && !reads_only_metadata(expr);
  Stack arguments = stand_ins(builder, expr, call.inputs(), reads_elements ? std::optional(0) : std::nullopt);
  try {
    return {arguments, call(arguments)};
  } catch (const c10::Error&) {
    arguments = stand_ins(builder, expr, call.inputs(), 1);
    return {arguments, call(arguments)};
  }
}

std::optional<View> as_view_of_argument(Builder& builder, const Expr& expr, const Call& call,
                                        const Stack& arguments, const at::Tensor& result) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (builder.is_static(*call.inputs()[i]) || !is_addressable(result) ||
        !result.is_alias_of(arguments[i].toTensor()))
      continue;
    View source = operand_for(builder, expr, *call.inputs()[i]);
    if (result.scalar_type() != source.dtype) fail("a plan cannot view memory as another dtype");
    source.offset += result.storage_offset();
    return source.with_layout(result.sizes().vec(), result.strides().vec());
  }
  return std::nullopt;
}

// A reshape that must copy keeps channels innermost if they were, as in a channel shuffle.
void lower_copying_reshape(Builder& builder, const Expr& expr, const Ints& sizes) {
  const View from = operand_for(builder, expr, *expr.operand(0));
  const int64_t rank = std::ssize(sizes);
  const bool keeps_pixels = rank > 3 && from.rank() > 3 &&
                            std::equal(sizes.end() - 2, sizes.end(), from.sizes.end() - 2) &&
                            from.order().back() < from.rank() - 2;
  for (const Ints& order : {keeps_pixels ? channels_last(rank) : row_major(rank), row_major(rank)}) {
    const View to = builder.allocate_like(from, sizes, order);
    if (const auto same_shape = to.reshaped(from.sizes)) {
      builder.bind(*expr.result(), to);
      return add_copy(builder, from, *same_shape);
    }
  }
}

void deliver(Frame& frame, const View& expected, const at::Tensor& result) {
  if (result.sizes() != expected.sizes || result.scalar_type() != expected.dtype || !is_addressable(result))
    return frame.abandon();
  const bool is_as_planned =
      expected.has_strides(result.strides().vec()) && result.storage().resizable();  // Borrowed memory is not.
  frame.hold(
      expected.buffer,
      is_as_planned ? result : at::empty_strided(expected.sizes, expected.strides, expected.dtype).copy_(result));
}

void add_call(Builder& builder, const Expr& expr, const Call& call,
              const std::vector<std::pair<size_t, View>>& results) {
  Stack fixed;
  std::vector<std::pair<size_t, View>> operands;
  std::vector<View> views;
  for (const Value* input : call.inputs()) {
    if (!builder.is_static(*input)) operands.emplace_back(fixed.size(), views.emplace_back(builder.view(*input)));
    fixed.push_back(builder.is_static(*input) ? builder.static_value(*input) : c10::IValue());
  }
  for (const auto& [index, view] : results) views.push_back(view);
  builder.add_step(expr.op() == Op::Opaque ? op_name(expr) : "aten " + op_name(expr), 0, views, [=](Frame& frame) {
    Stack arguments = fixed;
    for (const auto& [index, view] : operands) arguments[index] = frame.tensor(view);
    const Stack actual = call(std::move(arguments));
    for (const auto& [index, view] : results) deliver(frame, view, actual[index].toTensor());
  });
}

}  // namespace

bool lower_static(Builder& builder, Expr& expr) {
  if (expr.op() == Op::Size && !builder.is_static(*expr.operand(0))) {
    const Ints sizes = builder.held(*expr.operand(0)).sizes;
    builder.bind_static(*expr.result(), sizes.at(c10::maybe_wrap_dim(expr.attrs<AxisAttrs>().axis,
                                                                     std::ssize(sizes), /*wrap_scalar=*/false)));
    return true;
  }
  if (expr.op() == Op::List || packing_of(expr) ||
      !std::ranges::all_of(expr.operands(), [&](const Value* operand) { return is_static(builder, operand); }))
    return false;
  const Call call(expr);
  const Stack results = call(stand_ins(builder, expr, call.inputs(), std::nullopt));
  for (size_t i = 0; i < results.size(); ++i) builder.bind_static(*expr.results()[i], results[i]);
  return true;
}

void lower_with_aten(Builder& builder, Expr& expr) {
  if (packing_of(expr)) fail("the input does not fit {}", describe(expr));
  const Call call(expr);
  const auto [arguments, results] = probe(builder, expr, call);
  std::vector<std::pair<size_t, View>> computed;
  for (size_t i = 0; i < results.size(); ++i) {
    const Value& value = *expr.results()[i];
    if (!results[i].isTensor()) {
      if (!reads_only_metadata(expr)) fail("{} depends on data", describe(expr));
      builder.bind_static(value, results[i]);
    } else if (const auto view = as_view_of_argument(builder, expr, call, arguments, results[i].toTensor())) {
      const auto is_data = [&](const Value* input) { return !builder.is_static(*input); };
      if (!has_trait(expr, Trait::View) && std::ranges::count_if(call.inputs(), is_data) > 1)
        fail("{} may depend on data", describe(expr));
      builder.bind(value, *view);
    } else if (has_trait(expr, Trait::Reshapes)) {
      lower_copying_reshape(builder, expr, results[i].toTensor().sizes().vec());
    } else if (!value.uses().empty() || i == 0) {
      builder.bind(value, computed.emplace_back(i, builder.expect_allocation(results[i].toTensor())).second);
    }
  }
  if (!computed.empty()) add_call(builder, expr, call, computed);
}

}  // namespace tracefold::runtime
