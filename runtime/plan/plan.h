#pragma once

#include <tracefold/runtime/plan/recorder.h>
#include <tracefold/runtime/plan/step_call.h>

namespace tracefold::runtime {

struct Step {
  std::string_view origin;
  Work work;
  /// A kernel's step writes where the plan says, and returns nothing. An ATen step returns its results.
  StepCall call;
  std::vector<Binding> results;         ///< What they were like when the plan was made.
  c10::SmallVector<uint32_t, 2> frees;  ///< What is held, and needed no longer.

  /// Calls it, timed if there is a recorder.
  Stack run(Frame& frame, Recorder* recorder) const;
  /// If the results are as expected, hands them to the frame.
  bool accept(Stack& actual, Frame& frame) const;
  void free(Frame& frame) const {
    for (const uint32_t number : frees) frame.hold(number, {});
  }
};

/// A step whose results were unlike those that its plan was made for, since they depend on data.
struct Mismatch {
  size_t step = 0;
  Stack results;
};

/// The steps that one call took. They serve again for inputs of the same shapes. It never changes once it is made.
struct Plan {
  struct Output {
    Binding binding;
    bool may_alias = false;  ///< The caller must get the very memory.
  };

  std::unique_ptr<std::pmr::monotonic_buffer_resource> closures =
      std::make_unique<std::pmr::monotonic_buffer_resource>();
  std::vector<Step> steps;
  std::vector<Output> outputs;
  size_t arena_bytes = 0;
  size_t live_bytes = 0;       ///< The most that is in use at one time.
  std::shared_ptr<void> kept;  ///< Counts the constants that were computed for it against the module's limit.

  /// Stops after a step whose results do not match.
  std::optional<Mismatch> replay(Frame& frame) const;
  Stack results(Frame& frame) const;
};

}  // namespace tracefold::runtime
