// The arithmetic between the matrix products of an LSTM or a GRU. A vector holds one gate of several units.
#include <tracefold/runtime/kernels/kernels.h>
#include <tracefold/runtime/kernels/targets.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/recurrent.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/activations-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

HWY_INLINE Vec sum_at(const Gates& gates, int64_t place, auto access) {
  return hn::Add(access.get(gates.from_input + place), access.get(gates.from_state + place));
}

void lstm_step_for(const Gates& gates, float* cell, float* state, int64_t size) {
  for_vectors(size, [&](int64_t i, auto access) TRACEFOLD_INLINE {
    const auto gate = [&](int64_t number) TRACEFOLD_INLINE { return sum_at(gates, (number * size) + i, access); };
    const Vec memory = hn::MulAdd(sigmoid(gate(1)), access.get(cell + i), hn::Mul(sigmoid(gate(0)), tanh(gate(2))));
    access.put(memory, cell + i);
    access.put(hn::Mul(sigmoid(gate(3)), tanh(memory)), state + i);
  });
}

void gru_step_for(const Gates& gates, const float* previous, float* state, int64_t size) {
  for_vectors(size, [&](int64_t i, auto access) TRACEFOLD_INLINE {
    const Vec reset = sigmoid(sum_at(gates, i, access));
    const Vec update = sigmoid(sum_at(gates, size + i, access));
    const int64_t third = (2 * size) + i;
    const Vec candidate =
        tanh(hn::MulAdd(reset, access.get(gates.from_state + third), access.get(gates.from_input + third)));
    access.put(hn::MulAdd(update, hn::Sub(access.get(previous + i), candidate), candidate), state + i);
  });
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(lstm_step_for);
HWY_EXPORT(gru_step_for);

void lstm_step(const Gates& gates, float* cell, float* state, int64_t size) {
  HWY_DYNAMIC_DISPATCH(lstm_step_for)(gates, cell, state, size);
}

void gru_step(const Gates& gates, const float* previous, float* state, int64_t size) {
  HWY_DYNAMIC_DISPATCH(gru_step_for)(gates, previous, state, size);
}

}  // namespace tracefold::kernels
#endif
