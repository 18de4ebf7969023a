// Checks random graphs against LibTorch. Graph number N is the same in every run.

#include <tracefold/core/pass/schedule.h>
#include <tracefold/core/text/text.h>

#include "random/trial.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <CLI/CLI.hpp>

#include <iostream>

namespace tracefold::random {
namespace {

struct Settings {
  int64_t first = 0;
  int64_t count = 1000;
  int64_t least = 0;
};

void report_fault(int64_t number, const std::string& fault, const Trial& trial, const Graph& graph) {
  fmt::print("Graph {}, {} examples, on {} threads, preferring the kernel \"{}\": {}\n", number,
             trial.has_examples ? "with" : "without", trial.threads, trial.stand_in, fault);
  for (const Stack& call : trial.inputs) fmt::print("Inputs of shape {}\n", call.front().toTensor().sizes());
  std::fflush(stdout);
  fmt::print("{}{}\n", print(trial.shrink(parse(print(graph).text, print(graph).tensors))).text,
             trial.config.to_json());
  std::fflush(stdout);
}

// Returns how many passes rewrote too little.
int64_t report_tally(Tally& tally, int64_t least) {
  int64_t idle = 0;
  fmt::print("{:<24}{:>10}{:>10}\n", "pass", "rewrote", "declined");
  for (const PassInfo* pass : registered_passes()) {
    if (pass->name == kRulePass) continue;  // It does only what a config says.
    const auto [rewrote, declined] = tally.passes[pass->name];
    fmt::print("{:<24}{:>10}{:>10}{}\n", pass->name, rewrote, declined, rewrote < least ? "  too few" : "");
    idle += rewrote < least ? 1 : 0;
  }
  fmt::print("\n{:<50}{:>10}\n", "kernel", "steps");
  for (const auto& [kernel, steps] : tally.kernels) fmt::print("{:<50}{:>10}\n", kernel, steps);
  return idle;
}

int run(const Settings& settings) {
  const c10::NoGradGuard no_grad;
  at::set_num_threads(1);
  at::globalContext().setUserEnabledMkldnn(false);  // It would generate code for each new shape.
  Tally tally;
  int64_t faults = 0;
  int64_t number = settings.first;
  for (int64_t judged = 0; judged < settings.count; ++number) {
    Dice dice(number);
    const Sample sample = generate(dice);
    const Trial trial = Trial::draw(sample, dice);
    const Graph graph = parse(sample.text);
    if (!trial.can_judge(graph)) continue;
    ++judged;
    if (const auto fault = trial.fault(graph, tally)) {
      report_fault(number, *fault, trial, graph);
      ++faults;
    }
  }
  const int64_t idle = report_tally(tally, settings.least);
  fmt::print("\n{} of {} graphs failed. Another {} were left out, since LibTorch's own result was unstable.\n",
             faults, settings.count, number - settings.first - settings.count);
  return faults + idle == 0 ? 0 : 1;
}

}  // namespace
}  // namespace tracefold::random

int main(int count, char** words) try {
  tracefold::random::Settings settings;
  CLI::App app("Checks random graphs against LibTorch.");
  app.add_option("--first", settings.first, "The number of the first graph");
  app.add_option("--count", settings.count, "How many to check");
  app.add_option("--least", settings.least, "Fail unless every pass rewrites this often");
  CLI11_PARSE(app, count, words);
  return tracefold::random::run(settings);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
