#include "support/program_fixture.h"

#include <tracefold/core/aten/interpreter.h>
#include <tracefold/core/pass/pipeline.h>
#include <tracefold/core/text/text.h>
#include <tracefold/runtime/kernels/targets.h>
#include <tracefold/runtime/program.h>

#include "support/expect.h"
#include "support/tensors.h"

#include <ATen/Parallel.h>
#include <hwy/targets.h>

namespace tracefold {

std::vector<int64_t> ProgramFixture::instruction_sets() { return hwy::SupportedAndGeneratedTargets(); }

std::string ProgramFixture::name_of(const testing::TestParamInfo<int64_t>& info) {
  return hwy::TargetName(info.param);
}

void ProgramFixture::SetUp() { hwy::SetSupportedTargetsForTest(GetParam()); }

void ProgramFixture::TearDown() { hwy::SetSupportedTargetsForTest(0); }

void ProgramFixture::expect_runs_on(std::string_view kernel, std::string_view text) {
  SCOPED_TRACE(text);
  const Graph original = parse(text);
  Graph graph = parse(text);
  const Config config;
  Report report;
  Pipeline(config, report).run(graph);
  const runtime::Program program(std::move(graph), config.runtime);

  const Stack inputs = inputs_for(original, 5);
  const int threads = at::get_num_threads();
  for (const int count : {1, 3}) {
    at::set_num_threads(count);
    const runtime::Recorder recorder;
    expect_close(c10::ivalue::Tuple::create(program.run(inputs)),
                 c10::ivalue::Tuple::create(Interpreter(original).run(inputs)), 2e-5);
    std::string kernels;
    for (const runtime::StepRecord& step : recorder.steps) kernels += step.kernel + "\n";
    expect_contains(kernels, kernel);
  }
  at::set_num_threads(threads);

  inputs.front().toTensor().view(-1)[0] = NAN;
  expect_close(c10::ivalue::Tuple::create(program.run(inputs)),
               c10::ivalue::Tuple::create(Interpreter(original).run(inputs)), 2e-5);
}

}  // namespace tracefold
