#pragma once

#include <tracefold/tools.h>

#include <pybind11/pybind11.h>

namespace tracefold {

/// Defines the classes with which Python makes a Model: `Builder`, `Emitter`, `Value` and `Model`.
void define_builder(pybind11::module_& native);

}  // namespace tracefold

// A vector claims that it can be copied, even if its graphs cannot.
template <>
struct pybind11::detail::is_copy_constructible<tracefold::Model> : std::false_type {};
