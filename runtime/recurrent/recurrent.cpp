// LSTMs, GRUs and plain recurrent networks: whole sequences through several layers, or one step of one.
#include <tracefold/core/ops/op_info.h>
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/compile/parameters.h>
#include <tracefold/runtime/recurrent/recurrence.h>

namespace tracefold::runtime {
namespace {

struct Network {
  const Expr* expr;
  Values first_states;  // An LSTM has its cells too.
  std::vector<Recurrence> layers;
  int64_t directions = 1;
  bool is_batch_first = false;
};

Cell cell_of(const Expr& expr) {
  if (expr.callee()->is_aten("lstm lstm_cell")) return Cell::Lstm;
  if (expr.callee()->is_aten("gru gru_cell")) return Cell::Gru;
  return expr.callee()->is_aten("rnn_tanh rnn_tanh_cell") ? Cell::Tanh : Cell::Relu;
}

// None if it is a list that only ATen can look into.
Values elements_of(Value* value) {
  if (value->facts().is_tensor()) return {value};
  return value->producer() != nullptr && is_operand_list(*value->producer()) ? value->producer()->operands()
                                                                             : Values();
}

std::optional<Network> with_first_states(const Expr& expr) {
  Values states = elements_of(expr.operand(1));
  if (states.size() != (cell_of(expr) == Cell::Lstm ? 2 : 1) || has_effect(expr)) return std::nullopt;
  return Network{&expr, std::move(states)};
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
  if (input == nullptr || input->rank() != 3 || input->sizes[2] != network.layers.front().inputs()) return false;
  const Dims axes = network.is_batch_first ? Dims{1, 0, 2} : row_major(3);
  const int64_t size = network.layers.front().size();
  const int64_t directions = network.directions;
  if (!has_first_states(binder, network, {std::ssize(network.layers) * directions, input->sizes[axes[1]], size}))
    return false;

  View x = as_floats(binder, *input).permuted(axes);
  const auto [states, cells] = load_states(binder, network);
  const View last_states = binder.allocate(states.sizes, row_major(3));
  for (int64_t first = 0; const Recurrence& layer : network.layers) {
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
  const Recurrence& layer = network.layers.front();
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

Bind sequences(Parts& parts, const Shared& shared) {
  const Expr& expr = parts.advance();
  std::optional<Network> network = with_first_states(expr);
  const Values parameters = elements_of(argument_named(expr, "params"));
  const std::optional<bool> has_biases = flag_named(expr, "has_biases");
  const std::optional<bool> is_bidirectional = flag_named(expr, "bidirectional");
  const std::optional<bool> is_batch_first = flag_named(expr, "batch_first");
  if (!network || parameters.empty() || !has_biases || !is_bidirectional || !is_batch_first) return {};
  network->directions = *is_bidirectional ? 2 : 1;
  network->is_batch_first = *is_batch_first;
  const size_t count = network->directions * (*has_biases ? 4 : 2);
  if (argument_named(expr, "num_layers")->immediate() !=
      static_cast<double>(parameters.size()) / static_cast<double>(count))
    return {};
  for (size_t first = 0; first < parameters.size(); first += count) {
    const auto layer = Recurrence::of(cell_of(expr), network->directions,
                                      std::span(parameters).subspan(first, count), shared.weights);
    if (!layer || (first > 0 && (layer->inputs() != network->layers.back().outputs() ||
                                 layer->size() != network->layers.back().size())))
      return {};
    network->layers.push_back(*layer);
  }
  return [network = *std::move(network)](Binder& binder) { return bind_sequences(binder, network); };
}

Bind step(Parts& parts, const Shared& shared) {
  const Expr& expr = parts.advance();
  std::optional<Network> network = with_first_states(expr);
  const auto layer = Recurrence::of(cell_of(expr), 1, std::span(expr.operands()).subspan(2), shared.weights);
  if (!network || !layer) return {};
  network->layers = {*layer};
  return [network = *std::move(network)](Binder& binder) { return bind_step(binder, network); };
}

TRACEFOLD_REGISTER_LOWERING(sequences, .aten = "lstm.input gru.input rnn_tanh.input rnn_relu.input");
TRACEFOLD_REGISTER_LOWERING(step, .aten = "lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell");

}  // namespace
}  // namespace tracefold::runtime
