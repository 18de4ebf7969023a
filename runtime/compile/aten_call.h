#pragma once

#include <tracefold/core/aten/interpreter.h>
#include <tracefold/runtime/compile/shared.h>
#include <tracefold/runtime/plan/binder.h>

namespace tracefold::runtime {

/// One expression on ATen, among compiled ones. It takes any operands, and throws ATen's error for wrong ones.
class AtenCall {
 public:
  AtenCall(const Expr& expr, const Shared& shared);

  /// Whether its results are the same at every call of the plan, so that it need run only once.
  bool is_constant(const Binder& binder) const;
  void bind(Binder& binder) const;

 private:
  Binding prepare(Binder& binder, const Value& input) const;
  bool may_need_no_step(const Binder& binder, const std::vector<Binding>& operands) const;
  bool bind_without_step(Binder& binder, const std::vector<Binding>& operands, const Stack& results) const;
  Stack call(Frame& frame, const std::vector<Binding>& operands) const;
  Interpreter make_interpreter(bool with_real_weight) const;

  const Expr* expr_;
  const Shared* shared_;
  Values inputs_;
  Values exposed_;  // The operands to which something may refer after the step, unknown to the plan.
  bool is_pinned_;
  const Value* lacking_;  // The weight of a layer, or a table, that was given up for its packed form.
  bool is_foldable_;

  // Most expressions have a kernel, and never need one.
  mutable std::mutex making_;
  mutable std::optional<Interpreter> interpreter_;
};

}  // namespace tracefold::runtime
