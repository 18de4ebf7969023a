// The protocol's names for dtypes.
#pragma once

#include <c10/core/ScalarType.h>

#include <string_view>

namespace tracefold::serving {

/// Both throw an Error for one that the other side lacks.
std::string_view datatype_name(c10::ScalarType dtype);
c10::ScalarType dtype_named(std::string_view datatype);

}  // namespace tracefold::serving
