#pragma once

#include <tracefold/core/ir/graph.h>

#include <vector>

namespace tracefold {

/// Whether it is a floor, an integer cast, a comparison or the like.
bool is_step(const Expr& expr);
/// Whether its slope is infinite at zero, as that of a root, a logarithm or a quotient is.
bool is_singular(const Expr& expr);
/// Whether it is a layer, or closely follows one, so that its last bits already differ from kernel to kernel.
bool follows_layer(const Expr& expr);

/// Finds the values whose last bit matters: those that reach a floor, an integer cast, a comparison or a size
/// without passing a layer. `floor(41 * (1 / 41))` is 0.
class Sensitivity {
 public:
  Sensitivity() = default;
  explicit Sensitivity(const Graph& graph);

  /// The expression that would turn a change in rounding into a jump, or null.
  const Expr* discontinuity_after(const Value& value) const {
    return value.id() < discontinuities_.size() ? discontinuities_[value.id()] : nullptr;
  }
  /// For a value that takes the place of another.
  void inherit(const Value& from, const Value& to);

 private:
  std::vector<const Expr*> discontinuities_;
};

}  // namespace tracefold
