#pragma once

#include <tracefold/core/aten/callee.h>
#include <tracefold/runtime/plan/view.h>

#include <functional>
#include <string>
#include <variant>
#include <vector>

namespace tracefold::runtime {

/// Where each buffer of a plan lies during one call.
class Frame {
 public:
  explicit Frame(size_t buffers) : starts_(buffers), owners_(buffers) {}

  float* operator[](const View& view) const { return static_cast<float*>(starts_[view.buffer]) + view.offset; }
  void* start(const View& view) const {
    return static_cast<std::byte*>(starts_[view.buffer]) + (view.offset * c10::elementSize(view.dtype));
  }
  /// It does not own the memory.
  at::Tensor tensor(const View& view) const;
  const at::Tensor& owner(size_t buffer) const { return owners_[buffer]; }

  void place(size_t buffer, void* start) { starts_[buffer] = start; }
  /// The buffer starts at the tensor's first element. An undefined tensor frees it.
  void hold(size_t buffer, at::Tensor tensor);

  /// Says that a shape turned out to depend on data, so that the plan does not fit this call.
  void abandon() { is_abandoned_ = true; }
  bool is_abandoned() const { return is_abandoned_; }

 private:
  std::vector<void*> starts_;
  std::vector<at::Tensor> owners_;
  bool is_abandoned_ = false;
};

struct Buffer {
  enum class Kind : std::uint8_t {
    Arena,
    Input,
    Constant,
    Allocated,  ///< By the step that first uses it, from ATen.
  };

  Kind kind = Kind::Arena;
  size_t bytes = 0;
  size_t place = 0;  ///< The offset in the arena, or the number of the input.
  at::Tensor constant;
  size_t first_step = std::numeric_limits<size_t>::max();
  size_t last_step = 0;
};

struct StepRecord {
  std::string origin;
  std::string kernel;
  double flops = 0;
  double milliseconds = 0;
};

struct Step {
  StepRecord record;
  std::function<void(Frame&)> run;
  std::vector<size_t> frees;  ///< The allocated buffers that it is the last to use.
};

/// How to run a program on inputs of given shapes. It never changes once it is made.
struct Plan {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<std::variant<size_t, c10::IValue>> outputs;  ///< An allocated buffer, or a number.
  size_t arena_bytes = 0;
  size_t live_bytes = 0;

  /// Nothing if the call was abandoned.
  std::optional<Stack> run(const Stack& inputs, std::byte* arena) const;
};

/// While one exists, it collects the steps that its thread runs, with their times.
class Recorder {
 public:
  Recorder();
  Recorder(const Recorder&) = delete;
  Recorder(Recorder&&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  Recorder& operator=(Recorder&&) = delete;
  ~Recorder();

  static void note(StepRecord record);

  std::vector<StepRecord> steps;
  size_t arena_bytes = 0;
  size_t live_bytes = 0;
};

}  // namespace tracefold::runtime
