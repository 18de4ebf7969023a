#include <tracefold/runtime/plan/recorder.h>

#include <chrono>

namespace tracefold::runtime {
namespace {

Recorder*& of_this_thread() {
  thread_local Recorder* recorder = nullptr;
  return recorder;
}

}  // namespace

Recorder::Recorder() { of_this_thread() = this; }
Recorder::~Recorder() { of_this_thread() = nullptr; }

Recorder* Recorder::active() { return of_this_thread(); }

void Recorder::time(std::string_view origin, const Work& work, c10::function_ref<void()> run) {
  const size_t index = steps.size();
  steps.push_back({work, std::string(origin)});
  is_in_step = true;
  const auto start = std::chrono::steady_clock::now();
  run();
  steps[index].milliseconds =
      std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  is_in_step = false;
}

}  // namespace tracefold::runtime
