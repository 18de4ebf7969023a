// Python's functions, for a library that runs without Python's lock.
#pragma once

#include <tracefold/tracefold.h>

#include <pybind11/pybind11.h>

namespace tracefold {

/// For tensors, numbers, strings, None, and containers of those, whatever their types.
c10::IValue to_value(pybind11::handle object);

/// Any thread may call or drop the result.
Callable to_callable(pybind11::object function);
/// `function` takes nothing, and gives a function. For None, the result is empty.
Reference to_reference(pybind11::object function);

/// Carries what a signal handler raised through the library, which turns any std::exception into an Error.
struct Interruption {
  pybind11::error_already_set raised;
};

}  // namespace tracefold
