#pragma once

#include <tracefold/runtime/attention/heads.h>

namespace tracefold::runtime {

/// Adds a step that multiplies in the attention's precision, if that is faster than float32. The operands are
/// floats, and the rows of the queries and of the mask are contiguous.
bool add_rounded_step(Binder& binder, const Attention& attention, const View& out, const Work& work);

}  // namespace tracefold::runtime
