#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>

namespace tracefold::runtime {

/// Runs tasks 0 to `count - 1` on ATen's intra-op threads. A task must not throw.
void parallel(int64_t count, c10::function_ref<void(int64_t)> task);

}  // namespace tracefold::runtime
