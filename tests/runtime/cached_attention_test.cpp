// The kernel for a decoder's attention against the op on ATen.

#include <tracefold/core/text/text.h>
#include <tracefold/runtime/context.h>
#include <tracefold/runtime/plan/recorder.h>
#include <tracefold/tools.h>

#include "support/expect.h"
#include "support/program_fixture.h"
#include "support/tensors.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/tensor.h>

namespace tracefold {
namespace {

struct CachedCase {
  int64_t group = 3;
  int64_t width = 19;
  int64_t value_width = 83;
  int64_t window = 1000;
  at::ScalarType dtype = at::kFloat;
  const char* rest = "none, 5, 0.3, 0.0";

  Graph graph() const {
    return parse(fmt::format(R"(
      graph(%q, %k, %v, %cache, %positions, %earliest, %conversations, %table, %sinks) {{
        return tracefold::cached_attention(%q, %k, %v, %cache, %positions, %earliest, %conversations, %table, {})
      }})",
                             rest));
  }

  // A piece of a prompt that crosses pages, a first token, and a token late in its conversation.
  Stack inputs() const {
    const at::Tensor positions = at::cat({at::arange(9, 38), at::tensor({int64_t{0}, int64_t{70}})});
    const at::Tensor conversations = at::cat({at::full({29}, 2, at::kLong), at::arange(2)});
    return {at::randn({31, 2 * group, width}),
            at::randn({31, 2, width}),
            at::randn({31, 2, value_width}),
            at::randn({15, 7 + (2 * (width + value_width)), 16}).to(dtype),
            positions,
            positions.sub(window - 1).clamp_min(0),
            conversations,
            at::arange(15).mul(7).remainder(15).view({3, 5}),
            at::randn({2 * group})};
  }
};

using CachedAttention = ProgramFixture;

TEST_P(CachedAttention, AgreesWithAten) {
  for (const CachedCase& one : std::initializer_list<CachedCase>{
           {},
           {.group = 1, .width = 64, .value_width = 3, .window = 20, .dtype = at::kHalf},
           {.group = 7, .value_width = 64, .window = 1, .dtype = at::kBFloat16},
           {.group = 2, .window = 33, .rest = "%sinks, 0, 1.0, 2.5"},
           {.group = 4, .dtype = at::kHalf},
           {.group = 5}}) {
    const Stack inputs = one.inputs();
    Stack copies = inputs;
    copies[3] = inputs[3].toTensor().clone();
    const runtime::Recorder recorder;
    const Stack actual = runtime::Context(one.graph(), {}).run(inputs);
    EXPECT_EQ(std::ranges::count(recorder.steps, "cached attention", &runtime::StepRecord::kernel), 1);
    expect_close(actual.front(), Interpreter(one.graph()).run(copies).front(), 2e-5);
    EXPECT_TRUE(inputs[3].toTensor().equal(copies[3].toTensor()));
  }
}

TEST_P(CachedAttention, IgnoresWhatEarlierConversationsLeftInAPage) {
  Stack inputs = CachedCase().inputs();
  inputs[3].toTensor().fill_(NAN);
  EXPECT_TRUE(
      runtime::Context(CachedCase().graph(), {}).run(inputs).front().toTensor()[29].isfinite().all().item<bool>());
}

TEST_P(CachedAttention, KeepsANanFromEarlierTokens) {
  const Stack inputs = CachedCase().inputs();
  for (const size_t slot : {1, 2}) inputs[slot].toTensor()[20].fill_(NAN);
  const Stack actual = runtime::Context(CachedCase().graph(), {}).run(inputs);
  EXPECT_TRUE(actual.front().toTensor().narrow(0, 0, 20).isfinite().all().item<bool>());
  expect_close(actual.front(), Interpreter(CachedCase().graph()).run(inputs).front(), 2e-5);
}

TEST_P(CachedAttention, RefusesPlacesOutsideTheCache) {
  const runtime::Context program(CachedCase().graph(), {});
  const Interpreter interpreter(CachedCase().graph());
  for (const auto& [slot, value, cause] : {std::tuple(4, 80, "position 80 lies outside"),
                                           {5, -1, "lies outside"},
                                           {6, 3, "no conversation 3"},
                                           {7, 15, "no page 15"}}) {
    const Stack inputs = CachedCase().inputs();
    inputs[slot].toTensor().fill_(value);
    expect_error([&] { program.run(inputs); }, cause);
    expect_error([&] { interpreter.run(inputs); }, cause);
  }
  Stack inputs = CachedCase().inputs();
  inputs[3] = inputs[3].toTensor().narrow(1, 0, 100).contiguous();
  expect_error([&] { program.run(inputs); }, "cannot take tensors of the sizes");
}

TRACEFOLD_ON_EVERY_INSTRUCTION_SET(CachedAttention);

}  // namespace
}  // namespace tracefold
