#pragma once

#include <tracefold/runtime/kernels/kernels.h>
#include <tracefold/runtime/plan/builder.h>

#include <span>

namespace tracefold::runtime {

/// The contents of a fused expression, or one plain expression, as a queue. A rule that looks ahead works on a
/// copy.
class Parts {
 public:
  explicit Parts(std::span<Expr* const> exprs) : rest_(exprs) {}

  /// Null at the end.
  Expr* next() const { return rest_.empty() ? nullptr : rest_.front(); }
  /// The next part, if it alone reads the result of the last one taken.
  Expr* reader() const;
  /// The result of the last part taken.
  const Value& result() const { return *result_; }
  const Expr& advance();

  /// Takes the next part if it is an activation of the result so far. Otherwise the one returned does nothing.
  kernels::Activation take_activation();

 private:
  std::span<Expr* const> rest_;
  const Value* result_ = nullptr;
};

std::optional<kernels::Activation> as_activation(const Expr& expr);

enum class Operands : std::uint8_t { Floats, MayBeBytes };

/// A tensor that kernels can work on, or nothing.
std::optional<View> operand_view(Builder& builder, const Value& operand, Operands kind);

/// What follows a layer in its own step.
struct Epilogue {
  kernels::Activation first;
  std::optional<View> addend;  ///< With the sizes of the layer's result.
  kernels::Activation last;

  /// Takes an activation, an add and another activation, as far as they are there and do not broadcast.
  static Epilogue take(Builder& builder, Parts& parts, const Ints& sizes, Operands kind = Operands::Floats);
  /// The addend must have been made a matrix by now.
  kernels::Epilogue at(const Frame& frame) const;
  /// Adds the addend, if there is one, to a step's views.
  std::vector<View> with(std::vector<View> views) const;
};

}  // namespace tracefold::runtime
