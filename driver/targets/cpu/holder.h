#pragma once

#include <tracefold/runtime/context.h>

#include <ATen/core/ivalue.h>

namespace tracefold {

/// The constant in which a cpu model has its compiled programs, which it calls through the op `tracefold::run`. If
/// there are several, the last of the inputs is the program's number.
class ContextHolder : public torch::CustomClassHolder {
 public:
  explicit ContextHolder(std::unique_ptr<const runtime::Context> held = nullptr) : context(std::move(held)) {}
  ContextHolder(const ContextHolder&) = delete;
  ContextHolder(ContextHolder&&) = delete;
  ContextHolder& operator=(const ContextHolder&) = delete;
  ContextHolder& operator=(ContextHolder&&) = delete;
  ~ContextHolder() override;

  /// Replaces a holder and the inputs of one of its programs by the results.
  static void run(Stack& stack);

  std::unique_ptr<const runtime::Context> context;
};

c10::IValue as_attribute(c10::intrusive_ptr<ContextHolder> holder);

}  // namespace tracefold
