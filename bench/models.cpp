// For each traced model named on the command line: latency, the time to optimize, and the time to the first answer.
// A ratio over 1 means that what stands before the slash is quicker.

#include <tracefold/tracefold.h>

#include "pairs.h"

#include <ATen/ops/ones.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

namespace tracefold::bench {
namespace {

using torch::jit::Module;

Example example_for(const Module& module) {
  Example example;
  for (const c10::IValue& like : module.retrieve_traced_inputs().at("forward").vec()) {
    example.emplace_back(at::ones(like.toTensor().sizes(), like.toTensor().scalar_type()));
  }
  return example;
}

Timed call(Module module, const Example& example, bool uses_jit_optimizations = true) {
  return [=]() mutable {
    const torch::jit::GraphOptimizerEnabledGuard optimizations(uses_jit_optimizations);
    return seconds_for([&] { module.forward(example); });
  };
}

void latency(benchmark::State& state, const std::string& path) {
  const Module module = load(path);
  const Example example = example_for(module);
  time_pair(state, call(PassManager().run(module), example), call(module, example, false));
}

void without_examples(benchmark::State& state, const std::string& path) {
  const Module module = load(path);
  const Example example = example_for(module);
  time_pair(state, call(PassManager().run(module), example),
            call(PassManager().run(module, {.examples = {example}}), example));
}

// Each gets a module that was just loaded, since LibTorch parses methods at their first use.
void optimization(benchmark::State& state, const std::string& path) {
  const auto timed = [&](const std::function<void(const Module&)>& optimize) {
    return [=] { return seconds_for([&, module = torch::jit::load(path)] { optimize(module); }); };
  };
  time_pair(state, timed([](const Module& module) { PassManager({.target = Target::Portable}).run(module); }),
            timed([](const Module& module) { torch::jit::freeze(module); }));
}

void start_up(benchmark::State& state, const std::string& path) {
  const Example example = example_for(load(path));
  const auto timed = [&](const std::function<Module(Module)>& optimize) {
    return [=] {
      Module optimized;
      return seconds_for([&] { (optimized = optimize(torch::jit::load(path))).forward(example); });
    };
  };
  time_pair(state, timed([](const Module& module) { return PassManager().run(module); }),
            timed([](Module module) { return torch::jit::optimize_for_inference(module); }));
}

void add_all(const std::string& path) {
  constexpr int kSlowRepeats = 6;
  const std::string model = std::filesystem::path(path).stem();
  add(model + ": cpu/eager", [=](benchmark::State& state) { latency(state, path); });
  add(model + ": no examples/examples", [=](benchmark::State& state) { without_examples(state, path); });
  add(model + ": run to portable/freeze", [=](benchmark::State& state) {
    optimization(state, path);
  })->Iterations(kSlowRepeats);
  add(model + ": start-up/optimize_for_inference", [=](benchmark::State& state) {
    start_up(state, path);
  })->Iterations(kSlowRepeats);
}

}  // namespace
}  // namespace tracefold::bench

int main(int count, char** words) {
  benchmark::Initialize(&count, words);
  const c10::NoGradGuard no_grad;
  for (int i = 1; i < count; ++i) tracefold::bench::add_all(words[i]);
  benchmark::RunSpecifiedBenchmarks();
}
