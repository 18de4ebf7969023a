#pragma once

#include <span>
#include <string>
#include <string_view>

namespace tracefold {

/// `text` in double quotes, with quotes, backslashes and control characters escaped.
std::string quote(std::string_view text);

std::string lowercase(std::string_view text);

/// Whether all of `text` fits `glob`, in which `*` stands for any run of characters and `?` for one.
bool glob_matches(std::string_view glob, std::string_view text);

/// The end of a message about an unknown name: `; did you mean "X"?`, or nothing if there are no `known` names.
std::string suggest(std::string_view name, std::span<const std::string> known);

/// Whether `word` is one of the space-separated `words`.
bool is_among(std::string_view word, std::string_view words);

}  // namespace tracefold
