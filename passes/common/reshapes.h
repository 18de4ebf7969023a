#pragma once

#include <tracefold/core/pass/rewriter.h>

namespace tracefold {

/// The elements of `x` in a shape that is proven to hold as many, by at most one op. Null if the facts are too few.
Value* reshape_to(Value* x, const Shape& shape, Rewriter& rewriter);

}  // namespace tracefold
