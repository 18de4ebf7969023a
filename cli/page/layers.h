#pragma once

#include <tracefold/plugin.h>

#include "../job.h"
#include "../output.h"

namespace tracefold::cli {

/// A row for each module path, with its time before and after, and the error of its result, on the first example.
///
/// Both graphs run op by op, so the error is that of the rewrites and of quantization. The time after is that of
/// the cpu target's steps, where there is such a module.
Json measure_layers(const Job& job, const Graph& before, const Graph& after,
                    std::optional<torch::jit::Module> optimized);

}  // namespace tracefold::cli
