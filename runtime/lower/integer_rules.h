// The parts of `lower_on_bytes`. `x` is the first operand of the next part, as it is stored.
#pragma once

#include <tracefold/runtime/lower/integer_weights.h>
#include <tracefold/runtime/lower/stage.h>

namespace tracefold::runtime {

/// Floats are first quantized row by row.
bool lower_integer_linear(Builder& builder, Parts& parts, const View& x);
bool lower_integer_with_onednn(Builder& builder, Parts& parts, const View& x);

/// `in` and `out` are matrices of pixels.
void add_integer_convolution(Builder& builder, const Stage& stage, const View& in, const View& out);

/// Whether oneDNN has matrix units to use, which our kernels have not.
bool has_matrix_units();

}  // namespace tracefold::runtime
