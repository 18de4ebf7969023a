// The patterns that norms are spelled out with.
#pragma once

#include <tracefold/matcher/pattern.h>

namespace tracefold {

/// Over the last axis, which is kept.
Pattern is_mean_of(const Pattern& x);
/// `x / sqrt(mean(x * x) + epsilon)`, however it is written.
Pattern is_over_root_mean_square(const Pattern& x, const Pattern& epsilon);

}  // namespace tracefold
