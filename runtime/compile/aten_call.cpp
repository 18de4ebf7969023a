#include <tracefold/runtime/compile/aten_call.h>

#include <tracefold/core/analysis/aliases.h>
#include <tracefold/core/ir/copy.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/support/forks.h>
#include <tracefold/runtime/plan/layouts.h>
#include <tracefold/runtime/weights/layer_shape.h>

#include <ATen/ops/zeros.h>

namespace tracefold::runtime {
namespace {

bool takes_any_layout(const Expr& expr) {
  return expr.callee() == nullptr || has_trait(expr, Trait::Elementwise | Trait::View) ||
         has_property(expr, Property::TakesAnyLayout);
}

// Whether its axes lie in the order that a contiguous tensor has, with or without gaps.
bool is_row_major(const View& view) {
  int64_t last = INT64_MAX;
  for (int64_t axis = 0; axis < view.rank(); ++axis) {
    if (view.sizes[axis] > 1 && view.strides[axis] != 0 &&
        view.strides[axis] > std::exchange(last, view.strides[axis]))
      return false;
  }
  return true;
}

bool is_in_arena(const Binding& binding) {
  const auto* view = std::get_if<View>(&binding);
  return view != nullptr && view->is_in_arena();
}

const Value* lacking_operand(const Expr& expr, const Weights& weights) {
  const auto* const found =
      std::ranges::find_if(expr.operands(), [&](const Value* operand) { return weights.is_placeholder(*operand); });
  return found != expr.operands().end() ? *found : nullptr;
}

}  // namespace

AtenCall::AtenCall(const Expr& expr, const Shared& shared)
    : expr_(&expr),
      shared_(&shared),
      inputs_(inputs_of(expr)),
      is_pinned_(std::ranges::any_of(expr.results(), [](const Value* result) { return result->pins().any(); })),
      lacking_(lacking_operand(expr, shared.weights)),
      is_foldable_(!is_pinned_ && !has_effect(expr) && !LayerShape::of(expr) && lacking_ == nullptr) {
  const auto is_container = [](const Value* result) { return is_mutable(*result) && !result->facts().is_tensor(); };
  if (expr.callee() == nullptr && std::ranges::any_of(expr.results(), is_container)) {
    exposed_ = inputs_;
  } else if (is_pinned_ || has_effect(expr) || std::ranges::any_of(expr.results(), is_container)) {
    for (Value* operand : aliased_operands(expr))
      exposed_.append(operand->produced_by(Op::List) != nullptr ? operand->producer()->operands()
                                                                : Values{operand});
  }
}

bool AtenCall::is_constant(const Binder& binder) const {
  return is_foldable_ &&
         std::ranges::all_of(inputs_, [&](const Value* input) { return binder.is_constant(*input); });
}

void AtenCall::bind(Binder& binder) const {
  if (const ForkSafeLock lock(making_); !interpreter_)
    interpreter_.emplace(make_interpreter(/*with_real_weight=*/false));
  std::vector<Binding> operands;
  operands.reserve(inputs_.size());
  for (const Value* input : inputs_) operands.push_back(prepare(binder, *input));
  std::optional<Stack> done =
      may_need_no_step(binder, operands) ? std::optional(call(binder.frame(), operands)) : std::nullopt;
  if (done && bind_without_step(binder, operands, *done)) return;
  if (!is_constant(binder)) done.reset();  // A view has turned out to be a copy, of what is not yet computed.

  const Work work{expr_->callee() != nullptr ? op_name(*expr_) : "aten " + op_name(*expr_)};
  std::vector<Binding> results =
      binder.add_open_step(work, binder.keep([this, operands](Frame& frame) { return call(frame, operands); }),
                           operands, std::move(done));
  for (size_t i = 0; i < results.size(); ++i) binder.bind(*expr_->results()[i], std::move(results[i]));
}

// Kernels choose their own layouts. An op that is not known to be indifferent to that gets the usual one. Where
// the original's very strides matter, the operand is pinned, and has them.
Binding AtenCall::prepare(Binder& binder, const Value& input) const {
  const View* stored = binder.view(input);
  if (stored == nullptr || stored->is_constant()) return binder[input];
  View view = as_floats(binder, *stored);
  const bool wants_usual = !input.pins().any() && input.producer() != nullptr && !takes_any_layout(*expr_);
  const bool is_reordered = wants_usual && !is_row_major(view);
  if (std::ranges::count(exposed_, &input) > 0 && (view.is_in_arena() || is_reordered)) {
    view = copy_to_tensor(binder, view);
  } else if (is_reordered) {
    view = as_dense(binder, view, row_major(view.rank()));
  }
  // ATen reads a memory format even from the strides of axes of size 1.
  if (wants_usual && view.is_dense(row_major(view.rank())))
    view.strides = dense_strides(view.sizes, row_major(view.rank()));
  return Binding(std::in_place_type<View>, std::move(view));
}

// What follows from shapes alone is computed now, and so is a view of the arena.
bool AtenCall::may_need_no_step(const Binder& binder, const std::vector<Binding>& operands) const {
  const auto varies = [&](const Value* input) { return !binder.is_constant(*input); };
  const bool is_view = expr_->callee() != nullptr && has_trait(*expr_, Trait::View) && !operands.empty() &&
                       is_in_arena(operands.front());
  return is_foldable_ && std::ranges::count_if(inputs_, varies) == (is_view ? 1 : 0);
}

bool AtenCall::bind_without_step(Binder& binder, const std::vector<Binding>& operands, const Stack& results) const {
  if (!is_constant(binder)) {
    const bool has_copied = !results.front().isTensor() || !binder.frame().is_in_arena(results.front().toTensor());
    if (!has_copied) binder.bind(*expr_->result(), binder.find_in_arena(results.front().toTensor(), operands));
    return !has_copied;
  }
  if (!binder.may_keep(results)) return false;
  for (size_t i = 0; i < results.size(); ++i) binder.bind(*expr_->results()[i], bind_constant(results[i]));
  return true;
}

Stack AtenCall::call(Frame& frame, const std::vector<Binding>& operands) const {
  const auto arguments = [&] {
    Stack values;
    values.reserve(operands.size());
    for (const Binding& operand : operands) values.push_back(frame.value(operand));
    return values;
  };
  // A kernel has declined a layer's dense input because it is wrong or empty, and the placeholder serves for both.
  const bool is_dense =
      std::ranges::all_of(operands, [](const Binding& operand) { return std::holds_alternative<View>(operand); });
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): `bind` made it.
  Stack results = lacking_ == nullptr || is_dense ? interpreter_->run(arguments()) : Stack();
  if (lacking_ != nullptr && (results.empty() || results.front().toTensor().numel() > 0)) {
    ++shared_->fallbacks;
    results = make_interpreter(/*with_real_weight=*/true).run(arguments());
  }
  // The plan cannot follow the arena's memory into a sparse, nested or conjugated tensor.
  for (c10::IValue& result : results) {
    if (result.isTensor() && result.toTensor().defined() && !is_addressable(result.toTensor()) && !is_pinned_ &&
        std::ranges::any_of(operands, is_in_arena))
      result = result.toTensor().clone();
  }
  return results;
}

Interpreter AtenCall::make_interpreter(bool with_real_weight) const {
  Graph graph;
  Copier copier(graph);
  for (const Value* input : inputs_)
    copier.map(input, graph.add_input(graph.body(), {.type = input->facts().type}));
  if (lacking_ != nullptr) {
    copier.map(lacking_,
               graph.constant(with_real_weight ? shared_->weights.original(*lacking_)
                                               : at::zeros({}, at::kFloat).expand(lacking_->tensor().sizes())));
  }
  for (const Value* operand : expr_->operands()) {
    if (!copier.knows(operand)) copier.copy(*operand->producer(), graph.body().terminator());
  }
  for (Value* result : copier.copy(*expr_, graph.body().terminator())->results())
    Graph::add_operand(graph.body().terminator(), result);
  return Interpreter(graph);
}

}  // namespace tracefold::runtime
