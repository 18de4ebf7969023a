#include <tracefold/profile.h>

#include <tracefold/api/script_subject.h>
#include <tracefold/driver/targets/cpu/aten_observer.h>
#include <tracefold/driver/verify/sandbox.h>
#include <tracefold/runtime/kernels/kernels.h>
#include <tracefold/runtime/plan/recorder.h>

namespace tracefold {
namespace {

double median(std::vector<double> times) {
  std::ranges::sort(times);
  return times.empty() ? 0 : times[times.size() / 2];
}

}  // namespace

Profile profile(torch::jit::Module& module, const Example& example, int calls) {
  constexpr int kWarmUpCalls = 3;  // The first makes the plans. TorchScript's executor profiles, then optimizes.
  Profile result{.peak_gflops = kernels::measure_peak_gflops()};
  const ScriptSubject subject(module);
  Sandbox sandbox(subject.instance());
  std::vector<std::vector<double>> times;
  std::vector<double> totals;
  for (int call = -kWarmUpCalls; call < calls; ++call) {
    runtime::Recorder recorder;
    const AtenObserver observer(subject, /*counts=*/false, [&](const AtenOp& ran) {
      if (!recorder.is_in_step && !ran.origin.empty())
        recorder.steps.push_back({{"TorchScript " + ran.name}, ran.origin, ran.milliseconds});
    });
    Example arguments = example;
    sandbox.call(arguments);
    if (call < 0) continue;

    totals.push_back(sandbox.milliseconds());
    for (size_t i = 0; i < recorder.steps.size(); ++i) {
      const runtime::StepRecord& step = recorder.steps[i];
      if (i == times.size())
        result.steps.push_back({step.origin, step.kernel, 0, step.flops, step.tasks, step.balance});
      (i == times.size() ? times.emplace_back() : times[i]).push_back(step.milliseconds);
    }
    result.arena_bytes = recorder.arena_bytes;
    result.live_bytes = recorder.live_bytes;
  }

  double rest = median(totals);
  for (size_t i = 0; i < times.size(); ++i) rest -= result.steps[i].milliseconds = median(times[i]);
  result.steps.push_back({"between steps", "TorchScript and the runtime", std::max(rest, 0.0)});
  return result;
}

}  // namespace tracefold
