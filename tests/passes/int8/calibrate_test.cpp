#include <tracefold/passes/int8/grids.h>

#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using Calibrate = PassFixture;

TEST_F(Calibrate, RoundsWhatLiesBetweenLayersButNotInsideAnEpilogue) {
  expect_ops(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      %y = relu(add(conv(%x, random[4, 4, 1, 1]), %x))
      return tanh(conv(max_pool(%y, kernel=[2, 2]), random[6, 4, 1, 1]))
    })",
             "quantize conv add relu quantize max_pool quantize conv tanh");
}

TEST_F(Calibrate, TakesTheGridOfAFakeQuantize) {
  expect_rewritten(
      "graph(%x: f32[?, 4]) { return linear(fake_quantize(%x, 0.125, 3, min=-64, max=63), random[6, 4]) }",
      "graph(%x: f32[?, 4]) { return linear(quantize(%x, scale=0.125, zero_point=67, max=127), random[6, 4]) }");
}

TEST_F(Calibrate, LeavesTheScalesOfTokensToRunTime) {
  expect_rewritten("graph(%x: f32[?, ?, 4]) { return linear(%x, random[6, 4]) }",
                   "graph(%x: f32[?, ?, 4]) { return linear(quantize(%x), random[6, 4]) }");
}

TEST_F(Calibrate, LeavesLayersThatAreKeptOrNotConstant) {
  expect_declined("graph(%x: f32[?, 4], %w: f32[6, 4]) { return linear(%x, %w) }", "is not a constant");
  config().keep = {"head"};
  expect_declined(R"(graph(%x: f32[?, 4]) { %y = linear(%x, random[6, 4]) @ "head" return %y })", "is kept by");
}

TEST(Grid, HoldsZeroExactlyAndIsAlwaysValid) {
  EXPECT_EQ(grid_for({-1, 254}, false), (QuantizeAttrs{1, 1}));
  EXPECT_EQ(grid_for({5, 255}, false), (QuantizeAttrs{1, 0}));
  EXPECT_EQ(grid_for({-255, -5}, false), (QuantizeAttrs{1, 255}));
  EXPECT_GT(grid_for({0, 0}, false).scale, 0);
}

TEST(Grid, CanBeSymmetric) {
  EXPECT_EQ(grid_for({-1, 254}, true), (QuantizeAttrs{2, 128}));
  EXPECT_EQ(grid_for({-256, 1}, true), (QuantizeAttrs{2, 128}));
  EXPECT_EQ(grid_for({0, 255}, true), (QuantizeAttrs{1, 0}));
}

}  // namespace
}  // namespace tracefold
