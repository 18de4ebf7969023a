#include <tracefold/runtime/plan/plan.h>

#include <ATen/ops/from_blob.h>

#include <chrono>

namespace tracefold::runtime {
namespace {

Recorder*& active_recorder() {
  thread_local Recorder* recorder = nullptr;
  return recorder;
}

void run_timed(const Step& step, Frame& frame) {
  StepRecord record = step.record;
  const auto start = std::chrono::steady_clock::now();
  step.run(frame);
  record.milliseconds = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  Recorder::note(std::move(record));
}

}  // namespace

at::Tensor Frame::tensor(const View& view) const {
  const at::Tensor& owner = owners_[view.buffer];
  // A Python number that the tracer wrapped promotes like a number only as long as it is this very tensor.
  if (view.rank() == 0 && owner.defined() && owner.dim() == 0 && owner.scalar_type() == view.dtype) return owner;
  return at::from_blob(start(view), view.sizes, view.strides, at::TensorOptions(view.dtype));
}

void Frame::hold(size_t buffer, at::Tensor tensor) {
  starts_[buffer] = tensor.defined() ? tensor.data_ptr() : nullptr;
  owners_[buffer] = std::move(tensor);
}

std::optional<Stack> Plan::run(const Stack& inputs, std::byte* arena) const {
  Frame frame(buffers.size());
  for (size_t i = 0; i < buffers.size(); ++i) {
    const Buffer& buffer = buffers[i];
    if (buffer.kind == Buffer::Kind::Arena) frame.place(i, arena + buffer.place);
    if (buffer.kind == Buffer::Kind::Input) frame.hold(i, inputs[buffer.place].toTensor());
    if (buffer.kind == Buffer::Kind::Constant) frame.hold(i, buffer.constant);
  }
  Recorder* recorder = active_recorder();
  if (recorder != nullptr) {
    recorder->arena_bytes += arena_bytes;
    recorder->live_bytes += live_bytes;
  }
  for (const Step& step : steps) {
    recorder != nullptr ? run_timed(step, frame) : step.run(frame);
    if (frame.is_abandoned()) return std::nullopt;
    for (const size_t buffer : step.frees) frame.hold(buffer, {});
  }
  Stack results;
  for (const auto& output : outputs) {
    results.push_back(std::holds_alternative<size_t>(output) ? frame.owner(std::get<size_t>(output))
                                                             : std::get<c10::IValue>(output));
  }
  return results;
}

Recorder::Recorder() { active_recorder() = this; }

Recorder::~Recorder() { active_recorder() = nullptr; }

void Recorder::note(StepRecord record) {
  if (active_recorder() != nullptr) active_recorder()->steps.push_back(std::move(record));
}

}  // namespace tracefold::runtime
