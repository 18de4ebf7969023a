#pragma once

#include <tracefold/runtime/plan/binder.h>

namespace tracefold::runtime {

/// What a `needed` op says of the rows of a [batch, row, channel] result, for the shapes of one plan.
class NeededRows {
 public:
  /// Nothing if no row could be skipped, or if a mask does not belong to rows of just these sizes.
  static std::optional<NeededRows> of(const Binder& binder, const Expr& needed, const Dims& sizes);

  /// Adds a step that flags the rows to compute, and fills the others of `out` with zeros. A row is also computed
  /// if that of a source has a NaN or a huge number, which a weight of zero might not remove.
  View add_step(Binder& binder, std::vector<Matrix> sources, const Matrix& out) const;

 private:
  void flag(const Frame& frame, int64_t entry, std::span<uint8_t> flags) const;

  NeededAttrs attrs_;
  int64_t batch_ = 1;
  int64_t rows_ = 1;
  std::vector<View> masks_;    // [batch, head, query, row]
  std::vector<View> weights_;  // [batch, row]
};

}  // namespace tracefold::runtime
