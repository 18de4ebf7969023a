#include <tracefold/driver/targets/cpu/holder.h>

#include <tracefold/core/support/error.h>
#include <tracefold/core/support/pages.h>

namespace tracefold {

void ContextHolder::run(Stack& stack) {
  const auto holder = stack.front().toCustomClass<ContextHolder>();
  stack.erase(stack.begin());
  int64_t number = 0;
  if (holder->context->program_count() > 1) {
    if (stack.empty()) fail("the call of a compiled program lacks its number");
    number = stack.back().toInt();
    stack.pop_back();
  }
  stack = holder->context->run(std::move(stack), number);
}

// The weights that it was made from have been freed, but the heap may still hold their memory. A server that
// unloads a large model expects all of it back.
ContextHolder::~ContextHolder() {
  constexpr size_t kLeastWorthTrimming = size_t{8} << 20U;
  const bool is_large = context != nullptr && context->weights().packed_bytes() >= kLeastWorthTrimming;
  context.reset();
  if (is_large) trim_heap();
}

c10::IValue as_attribute(c10::intrusive_ptr<ContextHolder> holder) { return {std::move(holder)}; }

}  // namespace tracefold
