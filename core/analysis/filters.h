// What a layer's weights say about its results.
#pragma once

#include <tracefold/core/ir/expr.h>

namespace tracefold {

/// Whether the weights are all equal, or all short binary fractions, so that the sums of whole numbers are exact.
bool counts(const Expr& layer);
/// Whether the weights of some output add up to zero, so that it is zero over a flat region.
bool is_edge_filter(const Expr& conv);
/// Whether it is a convolution that Winograd's method can compute, for some sizes.
bool suits_winograd(const Expr& expr);

}  // namespace tracefold
