#include "support/program_fixture.h"

#include <tracefold/core/aten/interpreter.h>
#include <tracefold/core/ir/copy.h>
#include <tracefold/core/pass/pipeline.h>
#include <tracefold/core/text/text.h>
#define TRACEFOLD_WITH_VNNI
#include <tracefold/runtime/context.h>
#include <tracefold/runtime/convolution/choice.h>
#include <tracefold/runtime/kernels/matrix/stand_ins.h>
#include <tracefold/runtime/kernels/targets.h>
#include <tracefold/runtime/matrix/arithmetic.h>
#include <tracefold/runtime/plan/recorder.h>

#include "support/tensors.h"

#include <ATen/Parallel.h>
#include <fnmatch.h>
#include <hwy/targets.h>

namespace tracefold {

namespace {

using Names = std::vector<std::string>;

// Work is cut for as many threads as a test asks for, on any machine.
[[maybe_unused]] const int kHasManyCores = setenv("TRACEFOLD_CORES", "64", 1);  // NOLINT(concurrency-mt-unsafe)

bool has_kernel(const Names& names, std::string_view pattern) {
  return std::ranges::any_of(names, [&](const std::string& name) {
    return fnmatch(std::string(pattern).c_str(), name.c_str(), FNM_EXTMATCH) == 0;
  });
}

// A name may go on with details, as "depthwise 3x3" does. What ATen runs begins with "aten".
bool has_family(const Names& names, std::string_view kernel) {
  return has_kernel(names, kernel) || has_kernel(names, fmt::format("{} *", kernel));
}

// Returns the names of the kernels that ran.
Names run_and_compare(const runtime::Context& program, const Stack& inputs, const Stack& expected,
                      double tolerance) {
  const runtime::Recorder recorder;
  const int threads = at::get_num_threads();
  c10::IValue first;
  for (const int count : {1, 3, 3}) {  // The last call replays a plan.
    at::set_num_threads(count);
    const c10::IValue results = c10::ivalue::Tuple::create(program.run(inputs));
    expect_close(results, c10::ivalue::Tuple::create(expected), tolerance);
    const auto is_ours = [](const runtime::StepRecord& step) { return !step.kernel.starts_with("aten"); };
    if (count > 1 && std::ranges::all_of(recorder.steps, is_ours)) expect_close(results, first, 0);
    if (count == 1) first = results;
  }
  at::set_num_threads(threads);
  Names kernels;
  for (const runtime::StepRecord& step : recorder.steps) kernels.push_back(step.kernel);
  return kernels;
}

// Calls `test(kernel)` with each stand-in for such an input preferred.
void with_stand_ins(kernels::Format input, double most_noise, const auto& test) {
  for (const kernels::MicroKernel* kernel : kernels::micro_kernels()) {
    if (kernel->preparation == nullptr || kernel->input != input || kernel->noise > most_noise ||
        rate_here(*kernel) == 0)
      continue;
    SCOPED_TRACE(kernel->name);
    kernels::prefer_stand_in(std::string(kernel->name));
    test(*kernel);
  }
  kernels::prefer_stand_in("");
}

}  // namespace

void ProgramFixture::expect_runs_rounded(Precision precision, std::string_view kernel, std::string_view text) {
  SCOPED_TRACE(text);
  const Interpreter reference(parse(text));
  with_stand_ins(kernels::Format::F32, runtime::most_noise(precision), [&](const kernels::MicroKernel& stand_in) {
    Graph graph = parse(text);
    const Stack inputs = inputs_for(graph, 5);
    const Config config{.precision = precision, .disable = {"ConvToLinear"}};
    Report report;
    Pipeline(config, report).run(graph);
    const runtime::Context program(std::move(graph), {});

    const double tolerance = 3 * runtime::most_noise(precision);  // Of the worst element.
    const Names kernels = run_and_compare(program, inputs, reference.run(inputs), tolerance);
    EXPECT_TRUE(has_kernel(kernels, fmt::format("{} in {}*", kernel, stand_in.arithmetic)))
        << "no " << kernel << " in " << testing::PrintToString(kernels);
    inputs.front().toTensor().view(-1)[0] = NAN;
    run_and_compare(program, inputs, reference.run(inputs), tolerance);
  });
}

void ProgramFixture::expect_runs_in_int8(std::string_view kernel, std::string_view text, bool may_use_floats) {
  SCOPED_TRACE(text);
  Graph graph = parse(text);
  const Stack inputs = inputs_for(graph, 5);
  const Config config{.precision = Precision::Int8, .disable = {"ConvToLinear"}};
  Calibration calibration{.examples = {inputs}};
  Report report;
  Pipeline(config, report).run(graph, &calibration);
  const Stack simulated = Interpreter(graph).run(inputs);

  // A near tie may round the other way. Without exact sums, the weights are rounded again too.
  const double tolerance = kernels::cpu().sums_exactly ? 0.01 : 0.04;
  const Stack results = runtime::Context(clone(graph), {}).run(inputs);
  with_stand_ins(kernels::Format::U8, 0, [&](const kernels::MicroKernel& /*stand_in*/) {
    run_and_compare(runtime::Context(clone(graph), {}), inputs, results, tolerance);
  });
  const Names kernels = run_and_compare(runtime::Context(std::move(graph), {}), inputs, simulated, tolerance);
  EXPECT_TRUE(has_kernel(kernels, kernel)) << "no " << kernel << " in " << testing::PrintToString(kernels);
  EXPECT_TRUE(may_use_floats || !has_family(kernels, "dequantize")) << testing::PrintToString(kernels);
}

void ProgramFixture::expect_runs_with_weights(std::optional<WeightFormat> weights, std::string_view kernel,
                                              std::string_view text) {
  SCOPED_TRACE(text);
  Graph graph = parse(text);
  const Stack inputs = inputs_for(graph, 5);
  const Config config{.weights = weights};
  Report report;
  Pipeline(config, report).run(graph);
  const Interpreter simulation(graph);
  const runtime::Context program(std::move(graph), {});

  constexpr double kTolerance = 2e-4;  // Integer weights meet inputs of 16 bits.
  const Names kernels = run_and_compare(program, inputs, simulation.run(inputs), kTolerance);
  EXPECT_TRUE(has_family(kernels, kernel)) << "no " << kernel << " in " << testing::PrintToString(kernels);
  inputs.front().toTensor().view(-1)[0] = NAN;
  run_and_compare(program, inputs, simulation.run(inputs), kTolerance);
  EXPECT_EQ(program.fallbacks(), 0);
}

std::vector<int64_t> ProgramFixture::instruction_sets() { return hwy::SupportedAndGeneratedTargets(); }

std::string ProgramFixture::name_of(const testing::TestParamInfo<int64_t>& info) {
  return hwy::TargetName(info.param);
}

// Better instruction sets have lower bits.
void ProgramFixture::SetUp() {
  hwy::SetSupportedTargetsForTest(hwy::SupportedTargets() & ~(GetParam() - 1));
  runtime::prefer_method(runtime::ConvolutionMethod::ChannelsLast);
}

void ProgramFixture::TearDown() {
  hwy::SetSupportedTargetsForTest(0);
  runtime::prefer_method(std::nullopt);
}

void ProgramFixture::expect_runs_only(const Names& patterns, std::string_view text) {
  for (const std::string& kernel : expect_runs_on(patterns.front(), text)) {
    if (kernel == "allocate" || kernel == "copy") continue;
    EXPECT_TRUE(std::ranges::any_of(patterns, [&](const std::string& one) { return has_kernel({kernel}, one); }))
        << kernel << " runs in " << text;
  }
}

Names ProgramFixture::expect_runs_on(std::string_view kernel, std::string_view text) {
  SCOPED_TRACE(text);
  const Graph original = parse(text);
  Graph graph = parse(text);
  const Config config;
  Report report;
  Pipeline(config, report).run(graph);
  const runtime::Context program(std::move(graph), config.runtime);

  const Stack inputs = inputs_for(original, 5);
  Names kernels = run_and_compare(program, inputs, Interpreter(original).run(inputs), 2e-5);
  EXPECT_TRUE(has_family(kernels, kernel)) << "no " << kernel << " in " << testing::PrintToString(kernels);

  inputs.front().toTensor().view(-1)[0] = NAN;
  expect_close(c10::ivalue::Tuple::create(program.run(inputs)),
               c10::ivalue::Tuple::create(Interpreter(original).run(inputs)), 2e-5);
  return kernels;
}

}  // namespace tracefold
