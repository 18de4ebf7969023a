#pragma once

#include <tracefold/runtime/plan/binder.h>

namespace tracefold::runtime {

/// Adds a step for `out = flags ? a : b`. The flags are bools, and the others floats. All have the same sizes, and
/// `out` lies in this order.
void add_select(Binder& binder, View flags, const View& a, const View& b, const View& out, const Dims& order);

}  // namespace tracefold::runtime
