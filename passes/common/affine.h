#pragma once

#include <tracefold/matcher/pattern.h>
#include <tracefold/passes/common/per_axis.h>

namespace tracefold {

/// `x * scale + shift`, where both vary along at most one axis, the same one.
struct Affine {
  PerAxis scale = 1;
  PerAxis shift = 0;

  /// What a batch norm, or a multiply or an add with a constant on the right, does to its first operand. Declines
  /// unless it is proven to keep that operand's shape and dtype.
  static Checked<Affine> of(const Expr& expr, Rewriter& rewriter);

  bool is_uniform() const { return axis() == 0; }
  bool is_identity() const { return scale.is(1) && shift.is(0); }
  bool fits(int64_t wanted) const { return scale.fits(wanted) && shift.fits(wanted); }
  /// Negative, or zero if it is uniform.
  int64_t axis() const { return std::min(scale.axis(), shift.axis()); }
  int64_t size() const { return std::max(scale.size(), shift.size()); }

  Affine moved_to(int64_t to) const { return {scale.moved_to(to), shift.moved_to(to)}; }
  Affine slice(int64_t start, int64_t length) const {
    return {scale.slice(start, length), shift.slice(start, length)};
  }
  Affine stretched_to(int64_t length) const { return {scale.stretched_to(length), shift.stretched_to(length)}; }

  bool operator==(const Affine&) const = default;
};

/// Whether the expression has a form that `Affine::of` reads.
bool is_affine(const Expr& expr);
/// The result of such an expression, whose first operand is `x`.
Pattern is_affine(const Pattern& x);

}  // namespace tracefold
