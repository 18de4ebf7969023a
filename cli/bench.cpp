#include "job.h"
#include "output.h"
#include "timing.h"

#include <ATen/Parallel.h>

namespace tracefold::cli {
namespace {

constexpr double kMedian = 0.5;
constexpr double kP90 = 0.9;
constexpr double kP99 = 0.99;

// Eager first, then PyTorch's optimizers, if they take the model, and last our two targets.
std::vector<Engine> make_engines(const Job& job) {
  std::vector<Engine> engines{{"eager", load(job.path), false}};
  for (const bool for_inference : {false, true}) {
    const std::string name = for_inference ? "optimize_for_inference" : "freeze";
    try {
      torch::jit::Module frozen = torch::jit::freeze(load(job.path));
      if (for_inference) frozen = torch::jit::optimize_for_inference(frozen);
      engines.push_back({name, frozen});
    } catch (const std::exception& error) {
      fmt::print(stderr, "tracefold: {} is left out: {}\n", name, cause_of(error));
    }
  }
  for (const Target target : {Target::Portable, Target::Cpu}) {
    Config config = job.config;
    config.target = target;
    engines.push_back(
        {target == Target::Cpu ? "tracefold cpu" : "tracefold portable", job.optimize(config, {.verify = false})});
  }
  return engines;
}

Json to_json(const Engine& engine, const Engine& eager) {
  return {{"name", engine.name},
          {"median_ms", engine.percentile(kMedian)},
          {"p90_ms", engine.percentile(kP90)},
          {"p99_ms", engine.percentile(kP99)},
          {"first_call_ms", engine.first_call},
          {"calls_per_second", engine.calls_per_second},
          {"speedup", eager.percentile(kMedian) / engine.percentile(kMedian)},
          {"error", engine.error}};
}

// One row for each kernel or module, the slowest first.
Profile grouped(Profile measured, const std::string& group) {
  if (group.empty()) return measured;
  const bool by_kernel = group == "kernel";
  std::map<std::string, std::vector<StepProfile>> members;
  for (StepProfile& step : std::exchange(measured.steps, {}))
    members[by_kernel ? step.kernel : step.origin].push_back(step);
  for (const auto& [name, steps] : members) {
    StepProfile& sum = measured.steps.emplace_back(steps.front());
    for (const StepProfile& step : std::span(steps).subspan(1)) {
      sum.milliseconds += step.milliseconds;
      sum.flops += step.flops;
      sum.tasks = std::min(sum.tasks, step.tasks);
      sum.balance = std::min(sum.balance, step.balance);
    }
    if (steps.size() > 1) (by_kernel ? sum.origin : sum.kernel) = fmt::format("{} steps", steps.size());
  }
  std::ranges::stable_sort(measured.steps, std::greater(), &StepProfile::milliseconds);
  return measured;
}

Json to_json(const Profile& measured) {
  double total = 0;
  for (const StepProfile& step : measured.steps) total += step.milliseconds;
  Json steps = Json::array();
  for (const StepProfile& step : measured.steps) {
    const double rate = step.milliseconds > 0 ? step.flops / step.milliseconds / 1e6 : 0;
    steps.push_back({{"origin", step.origin},
                     {"kernel", step.kernel},
                     {"milliseconds", step.milliseconds},
                     {"share", step.milliseconds / total},
                     {"tasks", step.tasks},
                     {"balance", step.balance},
                     {"gflops", rate},
                     {"share_of_peak", rate / measured.peak_gflops / at::get_num_threads()}});
  }
  return {{"milliseconds", total},
          {"peak_gflops", measured.peak_gflops},
          {"arena_bytes", measured.arena_bytes},
          {"live_bytes", measured.live_bytes},
          {"steps", steps}};
}

std::string cell(const Json& row, const char* key, fmt::format_string<double> format, double factor = 1) {
  return fmt::format(format, factor * row[key].get<double>());
}

void print_results(const Json& results) {
  if (results.contains("profile")) {
    const Json& measured = results["profile"];
    Table steps{{"module", "kernel", "ms", "share", "tasks", "GFLOP/s", "of peak"}};
    for (const Json& step : measured["steps"]) {
      steps.push_back({step["origin"], step["kernel"], cell(step, "milliseconds", "{:.3f}"),
                       cell(step, "share", "{:.1f}%", 100), cell(step, "tasks", "{:.0f}"),
                       cell(step, "gflops", "{:.1f}"), cell(step, "share_of_peak", "{:.0f}%", 100)});
    }
    steps.push_back({"whole call", "", cell(measured, "milliseconds", "{:.3f}")});
    print_table(steps, 2);
    fmt::print("One core peaks at {} GFLOP/s. The arena has {} MB, of which {} MB are in use at once.\n\n",
               cell(measured, "peak_gflops", "{:.0f}"), cell(measured, "arena_bytes", "{:.1f}", 1e-6),
               cell(measured, "live_bytes", "{:.1f}", 1e-6));
  }
  fmt::print("threads: {}, clients: {}\n", results["threads"].get<int>(), results["clients"].get<int>());
  Table table{{"", "median ms", "p90", "p99", "first call", "calls/s", "speed-up", "error"}};
  for (const Json& row : results["engines"]) {
    table.push_back({row["name"], cell(row, "median_ms", "{:.2f}"), cell(row, "p90_ms", "{:.2f}"),
                     cell(row, "p99_ms", "{:.2f}"), cell(row, "first_call_ms", "{:.1f}"),
                     cell(row, "calls_per_second", "{:.1f}"), cell(row, "speedup", "{:.2f}x"),
                     cell(row, "error", "{:.1e}")});
  }
  print_table(table);
}

std::vector<std::string> missed_limits(const Arguments& arguments, const Engine& target, const Engine& eager) {
  std::vector<std::string> misses;
  const double speedup = eager.percentile(kMedian) / target.percentile(kMedian);
  if (arguments.min_speedup && speedup < *arguments.min_speedup)
    misses.push_back(fmt::format("the speed-up is {:.2f}, under {:g}", speedup, *arguments.min_speedup));
  if (arguments.max_p99 && target.percentile(kP99) > *arguments.max_p99) {
    misses.push_back(fmt::format("p99 is {:.3g} ms, over {:g}", target.percentile(kP99), *arguments.max_p99));
  }
  return misses;
}

}  // namespace

int bench(const Arguments& arguments) {
  if (arguments.threads) at::set_num_threads(*arguments.threads);
  const Job job(arguments);
  job.require_examples();
  // So that a bad module or input gets our message, before other tools see it.
  job.try_examples();
  job.optimize({.verify = false});

  std::vector<Engine> engines = make_engines(job);
  time_engines(engines, job.examples.front(), arguments.clients, arguments.seconds);
  const size_t target = engines.size() - (job.config.target == Target::Cpu ? 1 : 2);
  std::vector<std::string> misses = missed_limits(arguments, engines[target], engines.front());

  Json results = {{"threads", at::get_num_threads()}, {"clients", arguments.clients}, {"engines", Json::array()}};
  // The timed modules may have changed their state, and checking first would have spoiled their first calls.
  const std::vector<Engine> fresh = make_engines(job);
  for (size_t i = 0; i < engines.size(); ++i) {
    const Accuracy accuracy = job.compare_with(fresh.at(i).module);
    engines[i].error = accuracy.error();
    results["engines"].push_back(to_json(engines[i], engines.front()));
    if (const auto failure = accuracy.failure(job.config); failure && i == target && job.can_verify())
      misses.push_back(*failure);
  }
  if (arguments.profile)
    results["profile"] = to_json(grouped(profile(engines.back().module, job.examples.front()), arguments.group));
  arguments.json ? print_json(results) : print_results(results);
  for (const std::string& miss : misses) fmt::print(stderr, "tracefold: {}: {}\n", engines[target].name, miss);
  return misses.empty() ? kDone : kCheckFailed;
}

}  // namespace tracefold::cli
