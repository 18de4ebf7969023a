#pragma once

#include <tracefold/core/ir/expr.h>

#include <array>
#include <optional>

namespace tracefold {

/// The coefficients of 1, x, x^2 and x^3.
using Cubic = std::array<double, 4>;

/// `value` as a function of `x`, if a few adds, multiplies and powers with immediates make it one.
std::optional<Cubic> as_polynomial(const Value& value, const Value& x);

/// Equal to about five digits, which is how people write constants such as the root of 2.
bool is_near(double a, double b);
bool is_near(const std::optional<Cubic>& a, const Cubic& b);

}  // namespace tracefold
