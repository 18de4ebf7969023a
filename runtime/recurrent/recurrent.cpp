// LSTMs, GRUs and plain recurrent networks: whole sequences through several layers, or one step of one.
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/recurrent/recurrence.h>

namespace tracefold::runtime {
namespace {

struct Network : RecurrentCall {
  const Expr* expr;
  Values first_states;  // An LSTM has its cells too.
  std::vector<Recurrence> stack;
};

// None if it is a list that only ATen can look into.
Values elements_of(Value* value) {
  if (value->facts().is_tensor()) return {value};
  return value->producer() != nullptr && is_operand_list(*value->producer()) ? value->producer()->operands()
                                                                             : Values();
}

bool has_first_states(const Binder& binder, const Network& network, const Dims& sizes) {
  return std::ranges::all_of(network.first_states, [&](const Value* state) {
    return binder.floats(*state) != nullptr && binder.floats(*state)->sizes == sizes;
  });
}

// The first states, and what becomes the last cells. Both are [layers * directions, batch, size].
std::pair<View, View> load_states(Binder& binder, const Network& network) {
  const auto load = [&](const Value* value) {
    const View view = as_floats(binder, *binder.view(*value));
    return view.rank() == 2 ? view.with_axis(0) : view;
  };
  const View states = as_dense(binder, load(network.first_states.front()), row_major(3));
  if (network.first_states.size() == 1) return {states, states};
  const View cells = binder.allocate(states.sizes, row_major(3));
  add_copy(binder, load(network.first_states.back()), cells);
  return {states, cells};
}

bool bind_sequences(Binder& binder, const Network& network) {
  const Values& results = network.expr->results();
  const View* input = binder.floats(*network.expr->operand(0));
  if (input == nullptr || input->rank() != 3 || input->sizes[2] != network.stack.front().inputs()) return false;
  const Dims axes = network.is_batch_first ? Dims{1, 0, 2} : row_major(3);
  const int64_t size = network.stack.front().size();
  const int64_t directions = network.directions;
  if (!has_first_states(binder, network, {std::ssize(network.stack) * directions, input->sizes[axes[1]], size}))
    return false;

  View x = as_floats(binder, *input).permuted(axes);
  const auto [states, cells] = load_states(binder, network);
  const View last_states = binder.allocate(states.sizes, row_major(3));
  for (int64_t first = 0; const Recurrence& layer : network.stack) {
    x = layer.add_steps(binder, x, states.narrowed(0, first, directions), cells.narrowed(0, first, directions));
    for (int64_t direction = 0; direction < directions && !results[1]->uses().empty(); ++direction) {
      add_copy(binder, x.narrowed(0, direction == 0 ? x.sizes[0] - 1 : 0, 1).narrowed(2, direction * size, size),
               last_states.narrowed(0, first + direction, 1));
    }
    first += directions;
  }
  binder.bind(*results[0], x.permuted(axes));
  binder.bind(*results[1], last_states);
  if (results.size() > 2) binder.bind(*results[2], cells);
  return true;
}

bool bind_step(Binder& binder, const Network& network) {
  const Recurrence& layer = network.stack.front();
  const Values& results = network.expr->results();
  const View* input = binder.floats(*network.expr->operand(0));
  if (input == nullptr || input->rank() != 2 || input->sizes[1] != layer.inputs() ||
      !has_first_states(binder, network, {input->sizes[0], layer.size()}))
    return false;
  const View x = as_floats(binder, *input).with_axis(0);
  const auto [states, cells] = load_states(binder, network);
  binder.bind(*results[0], layer.add_steps(binder, x, states, cells).without_axis(0));
  if (results.size() > 1) binder.bind(*results[1], cells.without_axis(0));
  return true;
}

Bind recurrent(Parts& parts, const Shared& shared) {
  const Expr& expr = parts.advance();
  const auto call = RecurrentCall::of(expr);
  if (!call) return {};
  Network network{*call, &expr, elements_of(expr.operand(1))};
  const bool is_step = call->parameters == nullptr;
  const Values parameters =
      is_step ? Values(expr.operands().begin() + 2, expr.operands().end()) : elements_of(call->parameters);
  const auto [layers, rest] = std::div(std::ssize(parameters), call->directions * (call->has_biases ? 4 : 2));
  if (network.first_states.size() != (call->cell == Cell::Lstm ? 2 : 1) || layers != call->layers || rest != 0)
    return {};
  for (std::span<Value* const> left = parameters; !left.empty(); left = left.subspan(parameters.size() / layers)) {
    const auto layer =
        Recurrence::of(call->cell, call->directions, left.first(parameters.size() / layers), shared.weights);
    const Recurrence* below = network.stack.empty() ? nullptr : &network.stack.back();
    if (!layer || (below != nullptr && (layer->inputs() != below->outputs() || layer->size() != below->size())))
      return {};
    network.stack.push_back(*layer);
  }
  return [network = std::move(network), is_step](Binder& binder) {
    return (is_step ? bind_step : bind_sequences)(binder, network);
  };
}

TRACEFOLD_REGISTER_LOWERING(recurrent, .ops = {Op::Recurrent});

}  // namespace
}  // namespace tracefold::runtime
