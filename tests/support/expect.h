// Checks that many tests share.
#pragma once

#include <functional>
#include <string_view>

namespace tracefold {

void expect_contains(std::string_view text, std::string_view part);

/// Expects an exception whose message holds `part`.
void expect_error(const std::function<void()>& action, std::string_view part);

}  // namespace tracefold
