#include "job.h"
#include "output.h"
#include "timing.h"

#include <ATen/Parallel.h>

namespace tracefold::cli {
namespace {

constexpr double kMedian = 0.5;
constexpr double kP90 = 0.9;
constexpr double kP99 = 0.99;

// Eager, and then PyTorch's optimizers, if they take the model.
std::vector<Engine> pytorch_engines(const Job& job) {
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
  return engines;
}

struct Variant {
  std::string name;
  Config config;
};

// Both targets as they are configured. Then the cpu target in each other precision that needs no calibration.
std::vector<Variant> our_variants(const Config& config) {
  std::vector<Variant> variants{{"tracefold portable", config}, {"tracefold cpu", config}};
  variants[0].config.target = Target::Portable;
  variants[1].config.target = Target::Cpu;
  for (const Precision precision : {Precision::Fp32, Precision::Tf32, Precision::Bf16}) {
    if (precision == config.precision) continue;
    Config other = variants[1].config;
    other.precision = precision;
    other.min_sqnr = other.min_agreement = std::nullopt;
    variants.emplace_back(fmt::format("tracefold cpu {}", name_of(precision)), other);
  }
  return variants;
}

Json to_json(const Engine& engine, const Engine& eager) {
  return {{"name", engine.name},
          {"median_ms", engine.percentile(kMedian)},
          {"p90_ms", engine.percentile(kP90)},
          {"p99_ms", engine.percentile(kP99)},
          {"first_call_ms", engine.first_call},
          {"calls_per_second", engine.calls_per_second},
          {"speedup", eager.percentile(kMedian) / engine.percentile(kMedian)},
          {"error", engine.error},
          {"arithmetic", engine.arithmetic}};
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
  Table table{{"", "arithmetic", "median ms", "p90", "p99", "first call", "calls/s", "speed-up", "error"}};
  for (const char* list : {"engines", "other_precisions"}) {
    for (const Json& row : results[list]) {
      table.push_back({row["name"], describe_arithmetic(row["arithmetic"]), cell(row, "median_ms", "{:.2f}"),
                       cell(row, "p90_ms", "{:.2f}"), cell(row, "p99_ms", "{:.2f}"),
                       cell(row, "first_call_ms", "{:.1f}"), cell(row, "calls_per_second", "{:.1f}"),
                       cell(row, "speedup", "{:.2f}x"), cell(row, "error", "{:.1e}")});
    }
  }
  print_table(table, 2);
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

  std::vector<Engine> engines = pytorch_engines(job);
  const size_t portable = engines.size();
  const size_t cpu = portable + 1;
  const std::vector<Variant> variants = our_variants(job.config);
  for (const auto& [name, config] : variants) engines.push_back({name, job.optimize(config, {.verify = false})});
  time_engines(engines, job.examples.front(), arguments.clients, arguments.seconds);
  const size_t target = job.config.target == Target::Cpu ? cpu : portable;
  std::vector<std::string> misses = missed_limits(arguments, engines[target], engines.front());

  Json results = {{"threads", at::get_num_threads()}, {"clients", arguments.clients}};
  // The timed modules may have changed their state, and checking first would have spoiled their first calls.
  const std::vector<Engine> fresh = pytorch_engines(job);
  for (size_t i = 0; i < engines.size(); ++i) {
    Report report;
    const Accuracy accuracy = job.compare_with(
        i < portable ? fresh.at(i).module
                     : job.optimize(variants[i - portable].config, {.report = &report, .verify = false}));
    engines[i].error = accuracy.error();
    if (report.coverage) engines[i].arithmetic = report.coverage->arithmetic;
    results[i <= cpu ? "engines" : "other_precisions"].push_back(to_json(engines[i], engines.front()));
    if (const auto failure = accuracy.failure(job.config); failure && i == target && job.can_verify())
      misses.push_back(*failure);
  }
  if (arguments.profile)
    results["profile"] = to_json(grouped(profile(engines[cpu].module, job.examples.front()), arguments.group));
  arguments.json ? print_json(results) : print_results(results);
  for (const std::string& miss : misses) fmt::print(stderr, "tracefold: {}: {}\n", engines[target].name, miss);
  return misses.empty() ? kDone : kCheckFailed;
}

}  // namespace tracefold::cli
