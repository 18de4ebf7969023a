#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using BackwardFoldScale = PassFixture;

TEST_F(BackwardFoldScale, RescalesTheConstantsThatItCrosses) {
  expect_rewritten(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      %y = relu(conv(%x, random[6, 4, 1, 1], random[6]))
      return mul(add(add(%y, 3.0), add(%y, 4.0)), 3.0)
    })",
                   R"(
    graph(%x: f32[?, 4, ?, ?]) {
      %y = relu(conv(%x, random[6, 4, 1, 1], random[6]))
      return add(add(%y, 9.0), add(%y, 12.0))
    })");
}

TEST_F(BackwardFoldScale, SplitsAFactorAmongTheOperandsOfAConcat) {
  expect_ops(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      %y = concat(conv(%x, random[2, 4, 1, 1]), conv(%x, random[3, 4, 1, 1]), axis=1)
      return mul(avg_pool(%y, kernel=[2, 2]), random[5, 1, 1])
    })",
             "conv conv concat avg_pool");
}

TEST_F(BackwardFoldScale, TakesABatchNormThroughAConcat) {
  expect_ops(R"(
    graph(%x: f32[2, 4]) {
      %y = concat(linear(%x, random[2, 4]), random[2, 1], linear(%x, random[3, 4]), axis=1)
      return batch_norm(%y, random[6], random[6], random[6], random[6]{0.5, 2.0})
    })",
             "linear linear concat");
}

TEST_F(BackwardFoldScale, FollowsItsAxisThroughAPermute) {
  expect_ops(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return mul(permute(conv(%x, random[6, 4, 1, 1]), axes=[0, 2, 3, 1]), random[6])
    })",
             "conv permute");
}

TEST_F(BackwardFoldScale, IgnoresReadsOfTheSize) {
  expect_ops(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      %y = conv(%x, random[6, 4, 1, 1])
      return mul(reshape(%y, size(%y, axis=0), -1), -2.0)
    })",
             "conv size reshape");
}

TEST_F(BackwardFoldScale, KeepsANegativeFactorBehindAReluOrAMaxPool) {
  expect_declined("graph(%x: f32[?, 4]) { return mul(relu(linear(%x, random[6, 4])), -2.0) }",
                  "only a positive factor");
  expect_declined(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return mul(max_pool(conv(%x, random[6, 4, 1, 1]), kernel=[2, 2]), 0.0)
    })",
                  "only a positive factor");
}

TEST_F(BackwardFoldScale, StopsAtABoundedClamp) {
  expect_declined("graph(%x: f32[?, 4]) { return mul(clamp(linear(%x, random[6, 4]), max=6.0), 2.0) }",
                  "cannot cross");
}

TEST_F(BackwardFoldScale, NeedsEveryPathToEndInALayer) {
  expect_declined("graph(%x: f32[?, 4], %y: f32[?, 4]) { return mul(add(linear(%x, random[4, 4]), %y), 2.0) }",
                  "cannot take the factor");
}

TEST_F(BackwardFoldScale, NeedsAllReadersToAgree) {
  expect_declined(R"(
    graph(%x: f32[?, 4]) {
      %y = linear(%x, random[6, 4])
      return mul(%y, 2.0), tanh(%y)
    })",
                  "also read by");
}

}  // namespace
}  // namespace tracefold
