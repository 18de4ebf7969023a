#pragma once

#include <tracefold/runtime/plan/plan.h>

namespace tracefold::runtime {

/// Places the arena's buffers so that two overlap only if no step lies in the lifetime of both, and sets its size.
void lay_out_arena(Plan& plan);

}  // namespace tracefold::runtime
