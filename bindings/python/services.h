#pragma once

#include <pybind11/pybind11.h>

namespace tracefold {

void define_services(pybind11::module_& native);

}  // namespace tracefold
