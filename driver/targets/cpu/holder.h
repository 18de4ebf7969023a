#pragma once

#include <tracefold/runtime/context.h>

#include <ATen/core/ivalue.h>

namespace tracefold {

/// The attribute in which a cpu module has its compiled programs. TorchScript knows it as `tracefold.Program`, and
/// calls one through the op `tracefold::run`. If there are several, the last of the inputs is the program's number.
class ContextHolder : public torch::CustomClassHolder {
 public:
  explicit ContextHolder(std::unique_ptr<const runtime::Context> held = nullptr) : context(std::move(held)) {}
  ContextHolder(const ContextHolder&) = delete;
  ContextHolder(ContextHolder&&) = delete;
  ContextHolder& operator=(const ContextHolder&) = delete;
  ContextHolder& operator=(ContextHolder&&) = delete;
  ~ContextHolder() override;

  std::unique_ptr<const runtime::Context> context;
};

c10::IValue as_attribute(c10::intrusive_ptr<ContextHolder> holder);

}  // namespace tracefold
