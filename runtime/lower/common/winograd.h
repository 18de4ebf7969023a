#pragma once

#include <tracefold/runtime/lower/common/stage.h>

namespace tracefold::runtime {

/// Adds a step of Winograd's convolution, if the stage allows that and it is faster. `x` has four axes.
bool add_winograd_step(Binder& binder, const Stage& stage, const View& x, const Matrix& out);

}  // namespace tracefold::runtime
