#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using ConvToLinear = PassFixture;

TEST_F(ConvToLinear, TurnsAChainAfterAGlobalPoolIntoLinears) {
  config().passes = {"ConvToLinear", "EliminateReshape"};
  expect_ops(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return conv(relu(conv(global_pool(%x), random[2, 4, 1, 1])), random[6, 2, 1, 1], random[6])
    })",
             "global_pool linear relu linear reshape");
}

TEST_F(ConvToLinear, TakesTheCentreOfAPaddedKernel) {
  expect_ops(R"(
    graph(%x: f32[?, 4, 1, 1]) {
      return conv(%x, random[6, 4, 3, 3], pad_begin=[1, 1], pad_end=[1, 1])
    })",
             "flatten linear reshape");
}

TEST_F(ConvToLinear, IgnoresAMapThatIsOnePixelOnlyInTheExample) {
  expect_ignored("graph(%x: f32[?, 4, ?=1, ?=1]) { return conv(%x, random[6, 4, 1, 1]) }");
}

TEST_F(ConvToLinear, LeavesPaddingThatGrowsTheMap) {
  expect_declined(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return conv(global_pool(%x), random[6, 4, 1, 1], pad_begin=[1, 1], pad_end=[1, 1])
    })",
                  "larger than one pixel");
}

}  // namespace
}  // namespace tracefold
