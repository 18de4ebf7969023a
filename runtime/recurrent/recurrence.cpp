// The inputs of all times go through their weights in one product. Then each direction of each sequence runs by
// itself, with no barrier between its steps.
#include <tracefold/runtime/recurrent/recurrence.h>

#include <tracefold/runtime/plan/layouts.h>

namespace tracefold::runtime {
namespace {

using kernels::Range;
using kernels::Rows;

constexpr int64_t kMostSequences = 48;  // That go through time together.

int64_t gates_of_unit(Cell cell) {
  if (cell == Cell::Lstm) return 4;
  return cell == Cell::Gru ? 3 : 1;
}

bool has_sizes(const Value* parameter, c10::IntArrayRef sizes) {
  return is_plain_float(*parameter) && parameter->tensor().sizes() == sizes;
}

void take_step(Cell cell, const kernels::Gates& gates, const float* previous, float* memory, float* state,
               int64_t size) {
  if (cell == Cell::Lstm) return kernels::lstm_step(gates, memory, state, size);
  if (cell == Cell::Gru) return kernels::gru_step(gates, previous, state, size);
  const kernels::Activation activation =
      cell == Cell::Tanh ? kernels::Activation{kernels::Activation::Kind::Tanh} : kernels::Activation{.min = 0};
  kernels::apply({.kind = kernels::Formula::Kind::WeightedSum, .activation = activation},
                 {{{{gates.from_input}}, {{gates.from_state}}}}, {state}, 1, size);
}

}  // namespace

std::optional<Recurrence> Recurrence::of(Cell cell, int64_t directions, std::span<Value* const> parameters,
                                         const Weights& weights) {
  const size_t count = parameters.size() / directions;
  const auto is_matrix = [](const Value* value) { return is_plain_float(*value) && value->tensor().dim() == 2; };
  if ((count != 2 && count != 4) || !is_matrix(parameters[0]) || !is_matrix(parameters[1])) return std::nullopt;
  const std::array depths{parameters[0]->tensor().size(1), parameters[1]->tensor().size(1)};
  const int64_t gates = gates_of_unit(cell) * depths[1];
  Recurrence recurrence(cell);
  for (; !parameters.empty(); parameters = parameters.subspan(count)) {
    std::array<Projection, 2> both{};
    for (size_t i = 0; i < both.size(); ++i) {
      const Value* bias = count == 4 && !parameters[i + 2]->is_none() ? parameters[i + 2] : nullptr;
      if (!has_sizes(parameters[i], {gates, depths.at(i)}) || (bias != nullptr && !has_sizes(bias, {gates})))
        return std::nullopt;
      both.at(i) = {&float_driver(*parameters[i], {depths.at(i), gates}, weights),
                    bias != nullptr ? padded_vector(*bias, gates, weights) : nullptr};
    }
    recurrence.directions_.push_back({both[0], both[1]});
  }
  return recurrence;
}

int64_t Recurrence::gates() const { return gates_of_unit(cell_) * size(); }

View Recurrence::add_steps(Binder& binder, const View& x, const View& first_states, const View& cells) const {
  const Matrix in = as_matrix(binder, x);
  const int64_t directions = std::ssize(directions_);
  View states = binder.allocate({x.sizes[0], x.sizes[1], outputs()}, row_major(3));
  const Places places{as_matrix(binder, binder.allocate({directions * in.rows, gates()}, {0, 1})),
                      as_matrix(binder, first_states), as_matrix(binder, cells), as_matrix(binder, states),
                      x.sizes[1]};
  for (int64_t direction = 0; direction < directions; ++direction) {
    const auto [driver, bias] = directions_[direction].of_input;
    binder.add_step(driver->work("gemm", in.rows), driver->split(binder, in.rows),
                    [=, out = places.gates](const Frame& frame, const Task& task) {
                      const kernels::Cells results = frame.cells(out).from((direction * in.rows) + task.rows.begin);
                      driver->run(frame.cells(in), task.rows, task.columns, {.bias = bias, .out = results});
                    });
  }

  const double flops = 2.0 * static_cast<double>(directions * in.rows * gates() * size());
  // Directions share no weights, so they are the first to be parted.
  const Tasks tasks(binder.threads_for(flops / static_cast<double>(kernels::lanes())), {directions},
                    {places.batch});
  const Matrix scratch = binder.allocate_scratch(tasks, std::min(places.batch, kMostSequences) * gates());
  binder.add_step({"recurrence", flops, true}, tasks,
                  [this, places, scratch](const Frame& frame, const Task& task) {
                    const int64_t blocks = kernels::ceil_div(task.columns.size(), kMostSequences);
                    for (int64_t i = 0; i < task.rows.size() * blocks; ++i)
                      run(frame, places, task.rows.begin + (i / blocks), task.columns.part(i % blocks, blocks),
                          frame.floats(scratch)[task.index]);
                  });
  return states;
}

void Recurrence::run(const Frame& frame, const Places& places, int64_t direction, Range sequences,
                     float* scratch) const {
  constexpr int64_t kStripColumns = 256;
  const auto [driver, bias] = directions_[direction].of_state;
  const int64_t size = driver->weight().depth;
  const int64_t times = places.states.rows / places.batch;
  const int64_t strips = kernels::ceil_div(gates(), kStripColumns);
  const Rows<float> products{scratch, gates()};
  const Rows<float> cells = frame.floats(places.cells).from((direction * places.batch) + sequences.begin);
  Rows<float> previous = frame.floats(places.first_states).from((direction * places.batch) + sequences.begin);
  for (int64_t step = 0; step < times; ++step) {
    // Every other step goes through the weights backwards, and so starts with those that are still in cache.
    for (int64_t strip = 0; strip < strips; ++strip) {
      const int64_t column = (step % 2 == 0 ? strip : strips - 1 - strip) * kStripColumns;
      driver->run(kernels::Cells::of(previous), {0, sequences.size()},
                  {column, std::min(column + kStripColumns, gates())},
                  {.bias = bias, .out = kernels::Cells::of(products)});
    }
    const int64_t row = ((direction == 0 ? step : times - 1 - step) * places.batch) + sequences.begin;
    const Rows<float> inputs = frame.floats(places.gates).from((direction * places.states.rows) + row);
    const Rows<float> states = frame.floats(places.states).from(row, direction * size);
    for (int64_t i = 0; i < sequences.size(); ++i)
      take_step(cell_, {inputs[i], products[i]}, previous[i], cells[i], states[i], size);
    previous = states;
  }
}

}  // namespace tracefold::runtime
