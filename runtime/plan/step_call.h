#pragma once

#include <tracefold/core/aten/callee.h>
#include <tracefold/runtime/plan/frame.h>

#include <memory>
#include <memory_resource>

namespace tracefold::runtime {

/// Like a `std::function`, with the closure in its plan's memory. A plan has thousands, and finding and freeing a
/// place in the heap for each would add to the cost of every new shape.
class StepCall {
 public:
  template <class Closure>
  // NOLINTNEXTLINE(performance-unnecessary-value-param): `new_object` takes it over.
  StepCall(std::pmr::monotonic_buffer_resource& memory, Closure closure)
      : closure_(std::pmr::polymorphic_allocator<>(&memory).new_object<Closure>(std::move(closure)),
                 [](void* stored) { std::destroy_at(static_cast<Closure*>(stored)); }),
        call_([](const void* stored, Frame& frame) { return (*static_cast<const Closure*>(stored))(frame); }) {}

  Stack operator()(Frame& frame) const { return call_(closure_.get(), frame); }

 private:
  std::unique_ptr<void, void (*)(void*)> closure_;
  Stack (*call_)(const void*, Frame&);
};

}  // namespace tracefold::runtime
