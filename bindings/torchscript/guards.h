#pragma once

#include <tracefold/core/ir/expr.h>

#include <torch/csrc/jit/ir/ir.h>

namespace tracefold {

/// Inserts code that raises a clear error unless `argument` has the rank, dtype and sizes that `input` is taken to
/// have.
void insert_guard(const Value& input, torch::jit::Value* argument);

}  // namespace tracefold
