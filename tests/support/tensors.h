#pragma once

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ir/graph.h>

namespace tracefold {

/// Seeded normal numbers.
at::Tensor noise(c10::IntArrayRef sizes, uint64_t seed = 0);

/// Random inputs for a graph. A size that neither its facts nor its examples give is `size` or a little more.
Stack inputs_for(const Graph& graph, int64_t size);

/// Expects equal shapes and dtypes, NaN and infinities in the same places, and a small relative error elsewhere.
void expect_close(const c10::IValue& actual, const c10::IValue& expected, double tolerance = 1e-4);

}  // namespace tracefold
