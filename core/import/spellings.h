#pragma once

#include <tracefold/core/import/call.h>

#include <functional>
#include <string>

namespace tracefold {

/// Makes the core ops for one ATen overload, with the same aliasing. Returns the result, or null to leave it
/// opaque.
using Spelling = std::function<Value*(Call&)>;

/// Null if `aten::name.overload` is never a core op.
const Spelling* find_spelling(const std::string& qualified_name);

/// Every name for which there is one.
std::vector<std::string> names_with_spellings();

}  // namespace tracefold
