// One step of a recurrent layer, for one sequence. Gates are in PyTorch's order, each of `size` floats.
#pragma once

#include <cstdint>

namespace tracefold::kernels {

/// The gates before their activations are the sums of the two products.
struct Gates {
  const float* from_input;
  const float* from_state;
};

/// `cell` is updated in place.
void lstm_step(const Gates& gates, float* cell, float* state, int64_t size);
void gru_step(const Gates& gates, const float* previous, float* state, int64_t size);

}  // namespace tracefold::kernels
