#include <tracefold/runtime/plan/plan.h>

#include <bit>

namespace tracefold::runtime {
namespace {

bool has_value(const c10::IValue& actual, const c10::IValue& expected) {
  if (actual.isDouble() && expected.isDouble())
    return std::bit_cast<int64_t>(actual.toDouble()) == std::bit_cast<int64_t>(expected.toDouble());
  return actual.type() == expected.type() && actual == expected;
}

bool fits(const c10::IValue& actual, const Binding& expected, const Frame& frame) {
  if (const auto* known = std::get_if<c10::IValue>(&expected)) return has_value(actual, *known);
  const bool is_view = actual.isTensor() && is_addressable(actual.toTensor());
  const auto* view = std::get_if<View>(&expected);
  if (view == nullptr || !is_view) return view == nullptr && !is_view && !is_bound_by_value(actual);
  const at::Tensor& tensor = actual.toTensor();
  return view->is_laid_out_like(tensor) && frame.is_in_arena(tensor) == view->is_in_arena() &&
         (!view->is_in_arena() || tensor.storage_offset() == view->offset);
}

// Whether the frame's is the only way to the tensor's memory, and the tensor is all of it.
bool is_sole_owner(const at::Tensor& tensor) {
  return tensor.use_count() == 1 && tensor.storage().use_count() == 1 &&
         tensor.storage().nbytes() == tensor.nbytes();
}

}  // namespace

Stack Step::run(Frame& frame, Recorder* recorder) const {
  if (recorder == nullptr) return call(frame);
  Stack actual;
  recorder->time(origin, work, [&] { actual = call(frame); });
  return actual;
}

bool Step::accept(Stack& actual, Frame& frame) const {
  if (!std::ranges::equal(actual, results,
                          [&](const auto& one, const auto& expected) { return fits(one, expected, frame); }))
    return false;
  for (size_t i = 0; i < results.size(); ++i) {
    if (const auto* box = std::get_if<Box>(&results[i])) frame.hold(box->number, std::move(actual[i]));
    if (const auto* view = std::get_if<View>(&results[i]); view != nullptr && !view->is_in_arena())
      frame.hold(view->buffer.number, std::move(actual[i]));
  }
  return true;
}

std::optional<Mismatch> Plan::replay(Frame& frame) const {
  Recorder* recorder = Recorder::active();
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    Stack actual = step.run(frame, recorder);
    if (!actual.empty() && !step.accept(actual, frame)) return Mismatch{i, std::move(actual)};
    step.free(frame);
  }
  return std::nullopt;
}

Stack Plan::results(Frame& frame) const {
  if (Recorder* recorder = Recorder::active()) {
    recorder->arena_bytes = std::max(recorder->arena_bytes, arena_bytes);
    recorder->live_bytes = std::max(recorder->live_bytes, live_bytes);
  }
  Stack values;
  values.reserve(outputs.size());
  for (const auto& [binding, may_alias] : outputs) {
    const auto* view = std::get_if<View>(&binding);
    const bool must_copy =
        view != nullptr && !may_alias && !is_sole_owner(frame.held(view->buffer.number).toTensor());
    values.push_back(must_copy ? frame.tensor(*view).clone() : frame.value(binding));
  }
  return values;
}

}  // namespace tracefold::runtime
