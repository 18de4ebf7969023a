// The dtype of a result that is computed from several operands.
#pragma once

#include <tracefold/core/ir/expr.h>

#include <optional>

namespace tracefold::rules {

using Dtype = std::optional<c10::ScalarType>;

/// The dtype that ATen's type promotion gives, if the facts prove it. One of the two may be a number.
Dtype promote(const Facts& a, const Facts& b);
/// For layers and matrix products, which fail unless their operands have one dtype.
Dtype common_dtype(const Expr& expr);

}  // namespace tracefold::rules
