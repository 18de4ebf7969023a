#include <tracefold/core/ir/precision.h>

#include <tracefold/core/support/strings.h>

#include <algorithm>

namespace tracefold {

std::optional<Precision> find_precision(std::string_view name) {
  const size_t index = std::ranges::find(kPrecisionNames, lowercase(name)) - kPrecisionNames.begin();
  return index < kPrecisionNames.size() ? std::optional(static_cast<Precision>(index)) : std::nullopt;
}

}  // namespace tracefold
