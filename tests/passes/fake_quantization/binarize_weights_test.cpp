#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using BinarizeWeights = PassFixture;

TEST_F(BinarizeWeights, AppliesTheMagnitudeAfterTheLayerAndNoPassUndoesIt) {
  config().passes = {"default"};
  expect_ops(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return conv(%x, threshold(random[6, 4, 3, 3], 0.0, -0.3, 0.3), random[6])
    })",
             "dequantize conv mul add");
}

TEST_F(BinarizeWeights, TakesAMagnitudeForEachChannel) {
  expect_ops(R"(
    graph(%x: f32[?, 4]) {
      return linear(%x, threshold(random[2, 4], 0.0, f32[2, 1]{-1.0, -2.0}, f32[2, 1]{1.0, 2.0}))
    })",
             "dequantize linear mul");
}

TEST_F(BinarizeWeights, LeavesLevelsThatAreNotOpposite) {
  expect_declined("graph(%x: f32[?, 4]) { return linear(%x, threshold(random[2, 4], 0.0, -0.3, 0.4)) }",
                  "not plus or minus");
}

}  // namespace
}  // namespace tracefold
