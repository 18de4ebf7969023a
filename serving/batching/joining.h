// Making one call of several, and their results of one.
#pragma once

#include <tracefold/accuracy.h>

namespace tracefold::serving {

/// The size that all its tensors have along their first axis. 0 if they differ, or if it has anything but dense
/// tensors and plain values.
int64_t rows_of(const Example& call);
int64_t elements_in(const Example& call);

/// Whether two calls with rows differ only in their tensors' contents and first sizes.
bool are_alike(const Example& a, const Example& b);
Example join(std::span<const Example* const> calls);

/// A copy of some of the rows. Throws an Error unless each tensor in the result has `total`.
c10::IValue rows_from(const c10::IValue& result, int64_t first, int64_t count, int64_t total);

}  // namespace tracefold::serving
