// The matrix product without the terms in which the left operand is zero, as often half are after a ReLU.
#pragma once

#include <cstdint>

namespace tracefold::kernels {

/// The time that leaving out zeros takes, over that of the whole product, if this share of the left operand is not
/// zero. `length` is that of its segments.
double relative_time_of_sparse(double density, int64_t rows, int64_t length, int64_t columns);

}  // namespace tracefold::kernels
