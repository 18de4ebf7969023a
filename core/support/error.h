#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace tracefold {

/// Every failure that the library reports. The message names the cause and, where there is one, the fix.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw Error(fmt::format(format, std::forward<Arguments>(arguments)...));
}

/// The cause of a failure in one line, without LibTorch's stack traces and source listings.
std::string cause_of(const std::exception& error);

}  // namespace tracefold
