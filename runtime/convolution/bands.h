#pragma once

#include <tracefold/runtime/convolution/stage.h>

namespace tracefold::runtime {

inline constexpr size_t kMostStages = 4;

/// Adds one step for a series of stages, which take turns on bands of rows, so that the values between them never
/// leave the cache. `x` is a batch, and `out` a matrix of pixels. A dense stage other than the first must be
/// pointwise.
void add_banded_step(Binder& binder, std::span<const Stage> stages, const View& x, const Matrix& out);

}  // namespace tracefold::runtime
