#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using LiftReverseChannels = PassFixture;

TEST_F(LiftReverseChannels, MovesDownAndReversesConstants) {
  expect_ops(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return conv(mul(flip(%x, axes=[1]), random[4, 1, 1]), random[6, 4, 3, 3])
    })",
             "mul conv");
}

TEST_F(LiftReverseChannels, MovesAConstantIndexUp) {
  expect_ops(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return aten::index_select(tanh(conv(%x, random[3, 4, 1, 1], random[3])), 1, i64[3]{2, 1, 0})
    })",
             "conv tanh");
}

TEST_F(LiftReverseChannels, CancelsTwo) {
  expect_rewritten("graph(%x: f32[?, 4, ?, ?]) { return flip(tanh(flip(%x, axes=[1])), axes=[1]) }",
                   "graph(%x: f32[?, 4, ?, ?]) { return tanh(%x) }");
}

TEST_F(LiftReverseChannels, IgnoresAnotherPermutation) {
  expect_ignored(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return aten::index_select(conv(%x, random[3, 4, 1, 1]), 1, i64[3]{2, 0, 1})
    })");
}

TEST_F(LiftReverseChannels, StaysUnlessItDisappears) {
  expect_declined(R"(
    graph(%x: f32[?, 4, ?, ?], %y: f32[?, 4, ?, ?]) {
      return conv(add(flip(%x, axes=[1]), %y), random[6, 4, 1, 1])
    })",
                  "would reach the input y");
}

}  // namespace
}  // namespace tracefold
