// Each feeds bytes to one of our parsers. An Error is a right answer; any other way to fail is a fault.
#pragma once

#include <string_view>

namespace tracefold::fuzz {

using Target = void (*)(std::string_view bytes);

/// Throws an Error for an unknown name.
Target find_target(std::string_view name);

}  // namespace tracefold::fuzz
