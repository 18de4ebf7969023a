#pragma once

#include <tracefold/core/ir/graph.h>

#include <span>

namespace tracefold::runtime {

/// The contents of a fused expression, or one plain expression, as a queue. A rule that looks ahead works on a
/// copy.
class Parts {
 public:
  explicit Parts(std::span<Expr* const> exprs) : exprs_(exprs) {}

  /// Null at the end.
  const Expr* next() const { return taken_ < exprs_.size() ? exprs_[taken_] : nullptr; }
  const Expr& advance() { return *exprs_[taken_++]; }
  size_t taken() const { return taken_; }

  /// The result of the last part taken.
  const Value& result() const { return *exprs_[taken_ - 1]->result(); }
  /// The next part, if it alone reads that result.
  const Expr* reader() const {
    return result().uses().size() == 1 && result().uses().front().reader == next() ? next() : nullptr;
  }
  bool is_read_by(Op op) const { return reader() != nullptr && reader()->op() == op; }
  /// Whether there is a reader, and that result is its first operand.
  bool flows_on() const { return reader() != nullptr && reader()->operand(0) == &result(); }
  /// The operand of a binary reader that is not that result.
  const Value& other_operand() const { return *reader()->operand(flows_on() ? 1 : 0); }

 private:
  std::span<Expr* const> exprs_;
  size_t taken_ = 0;
};

}  // namespace tracefold::runtime
