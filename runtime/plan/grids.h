#pragma once

#include <tracefold/core/ir/expr.h>
#include <tracefold/runtime/kernels/integer_kernels.h>

namespace tracefold::runtime {

/// Floats, for a quantize that finds its scales at run time.
kernels::Grid grid_of(const QuantizeAttrs& attrs);

/// The grid on which a step may write this value: that of the quantize that alone reads it. Otherwise floats.
kernels::Grid grid_wanted_for(const Value& value);

}  // namespace tracefold::runtime
