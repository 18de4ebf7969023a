#pragma once

#include <tracefold/runtime/kernels/matrix/micro_kernel.h>

namespace tracefold::kernels {

/// Runs one small product with a kernel that has a preparation. Few machines have the instructions of such a
/// kernel, and a hypervisor may get them wrong.
bool agrees_with_plain_loop(const MicroKernel& kernel);

}  // namespace tracefold::kernels
