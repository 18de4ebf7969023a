#pragma once

#include <tracefold/core/ir/graph.h>

namespace tracefold {

/// The operands of a decompress that gives nearly this matrix, in 16, 8 or 4 bits. Those that it lacks are
/// undefined. `importance` has a positive float for each column, by which the errors of 4 bits are weighed.
std::array<at::Tensor, 3> round_matrix(const at::Tensor& matrix, int64_t bits, const at::Tensor& importance);

}  // namespace tracefold
