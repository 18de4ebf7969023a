#pragma once

#include <tracefold/runtime/plan/holes.h>

namespace tracefold::runtime {

/// What a `needed` op says of the rows of a [batch, row, channel] result, for the shapes of one plan.
class NeededRows {
 public:
  /// Nothing if no row could be skipped, or if a mask does not belong to rows of just these sizes.
  static std::optional<NeededRows> of(const Binder& binder, const Expr& needed, const Dims& sizes);

  /// The rows that a layer leaves out. Unless its sources have just those holes, a step flags them. A row is also
  /// computed if that of a source has a NaN or a huge number, which a weight of zero might not remove. The sources
  /// come with their matrices.
  Holes find_holes(Binder& binder, c10::ArrayRef<View> sources, std::span<const Matrix> matrices) const;

 private:
  void flag(const Frame& frame, int64_t entry, std::span<uint8_t> flags) const;

  const Expr* hint_ = nullptr;
  NeededAttrs attrs_;
  int64_t batch_ = 1;
  int64_t rows_ = 1;
  std::vector<View> masks_;    // [batch, head, query, row]
  std::vector<View> weights_;  // [batch, row]
};

}  // namespace tracefold::runtime
