#pragma once

#include <string_view>

namespace tracefold {

/// The release that these headers belong to. The build reads it from here.
inline constexpr std::string_view kVersion = "0.3.0";

}  // namespace tracefold
