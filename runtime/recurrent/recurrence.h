#pragma once

#include <tracefold/core/ops/calls.h>
#include <tracefold/runtime/matrix/layer.h>

namespace tracefold::runtime {

using Cell = RecurrentCall::Cell;

/// One layer of a recurrent network, in one direction or in both.
class Recurrence {
 public:
  /// Each direction has the weights for the input and for the state, and then their biases if there are any.
  /// Nothing unless all are constants that fit each other.
  static std::optional<Recurrence> of(Cell cell, int64_t directions, std::span<Value* const> parameters,
                                      const Weights& weights);

  int64_t inputs() const { return directions_.front().of_input.driver->weight().depth; }
  int64_t size() const { return directions_.front().of_state.driver->weight().depth; }
  int64_t outputs() const { return std::ssize(directions_) * size(); }

  /// Adds the steps for `x`, which is [time, batch, inputs], and returns all states, as [time, batch, outputs].
  /// `first_states` and an LSTM's `cells` are [direction, batch, size], and contiguous. The cells are updated.
  View add_steps(Binder& binder, const View& x, const View& first_states, const View& cells) const;

 private:
  struct Projection {
    const MatrixDriver* driver;
    const float* bias;
  };
  struct Direction {
    Projection of_input;
    Projection of_state;
  };
  // Each has a row for each time and sequence, or for each direction and sequence.
  struct Places {
    Matrix gates;
    Matrix first_states;
    Matrix cells;
    Matrix states;
    int64_t batch = 0;
  };

  explicit Recurrence(Cell cell) : cell_(cell) {}

  int64_t gates() const;
  void run(const Frame& frame, const Places& places, int64_t direction, kernels::Range sequences,
           float* scratch) const;

  Cell cell_;
  std::vector<Direction> directions_;
};

}  // namespace tracefold::runtime
