#include "timing.h"

#include <ATen/Parallel.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include <chrono>
#include <future>

namespace tracefold::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kRounds = 10;
constexpr int kWarmUpCalls = 3;  // TorchScript's executor profiles, then optimizes.

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

// At least one call. Each gets fresh arguments, since the model may write to them.
std::vector<double> call_for(Engine& engine, const Example& example, double milliseconds) {
  at::init_num_threads();
  const at::NoGradGuard no_grad;
  const torch::jit::GraphOptimizerEnabledGuard optimizations(engine.uses_jit_optimizations);
  std::vector<double> times;
  for (const auto start = Clock::now(); times.empty() || milliseconds_since(start) < milliseconds;) {
    Example arguments;
    for (const c10::IValue& argument : example) arguments.push_back(argument.deepcopy());
    const auto call_start = Clock::now();
    engine.module.forward(std::move(arguments));
    times.push_back(milliseconds_since(call_start));
  }
  return times;
}

// Returns how long the round took.
double run_round(Engine& engine, const Example& example, int clients, double milliseconds) {
  const auto start = Clock::now();
  std::vector<std::future<std::vector<double>>> callers;
  for (int i = clients - 1; i >= 0; --i) {
    callers.insert(callers.begin(), std::async(i == 0 ? std::launch::deferred : std::launch::async,
                                               [&] { return call_for(engine, example, milliseconds); }));
  }
  for (auto& caller : callers) std::ranges::copy(caller.get(), std::back_inserter(engine.times));
  return milliseconds_since(start);
}

}  // namespace

void time_engines(std::vector<Engine>& engines, const Example& example, int clients, double seconds) {
  for (Engine& engine : engines) {
    engine.first_call = call_for(engine, example, 0).front();
    for (int i = 0; i < kWarmUpCalls; ++i) call_for(engine, example, 0);
  }
  std::vector<double> spent(engines.size());
  for (int round = 0; round < kRounds; ++round) {
    for (size_t i = 0; i < engines.size(); ++i) {
      call_for(engines[i], example, 0);  // The engine before it has emptied the caches.
      spent[i] += run_round(engines[i], example, clients, 1000 * seconds / kRounds);
    }
  }
  for (size_t i = 0; i < engines.size(); ++i) {
    std::ranges::sort(engines[i].times);
    engines[i].calls_per_second = 1000 * static_cast<double>(engines[i].times.size()) / spent[i];
  }
}

}  // namespace tracefold::cli
