#pragma once

#include <torch/csrc/utils/pybind.h>

namespace tracefold {

/// `forward(*arguments)`, without the matching and converting that take PyTorch longer than a small model runs.
/// Gives NotImplemented, and runs nothing, unless a ScriptMethod gets just the plain tensors that it declares while
/// no tracer or mode is watching.
pybind11::object quick_call(pybind11::handle forward, const pybind11::tuple& arguments);

}  // namespace tracefold
