#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using FuseConvBn = PassFixture;

TEST_F(FuseConvBn, FoldsIntoAConvolutionWithoutBias) {
  expect_rewritten(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return batch_norm(conv(%x, random[6, 4, 3, 3]), random[6], random[6], random[6], random[6]{0.5, 2.0})
    })",
                   "graph(%x: f32[?, 4, ?, ?]) { return conv(%x, random[6, 4, 3, 3], random[6]) }");
}

TEST_F(FuseConvBn, FoldsIntoEveryKindOfLayer) {
  expect_ops(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return batch_norm(conv(%x, random[4, 3, 2, 2], random[6], groups=2, transposed=true), random[6], random[6], random[6], random[6]{0.5, 2.0})
    })",
             "conv");
  expect_ops(R"(
    graph(%x: f32[?, 4, ?]) {
      return batch_norm(conv(%x, random[4, 1, 3], groups=4), random[4], random[4], random[4], random[4]{0.5, 2.0})
    })",
             "conv");
  expect_ops(R"(
    graph(%x: f32[2, 4, ?, ?, ?]) {
      return batch_norm(conv(%x, random[6, 2, 2, 2, 2], groups=2), random[6], random[6], random[6], random[6]{0.5, 2.0})
    })",
             "conv");
  expect_ops(R"(
    graph(%x: f32[?, 4]) {
      return batch_norm(linear(%x, random[6, 4], random[6]), random[6], random[6], random[6], random[6]{0.5, 2.0})
    })",
             "linear");
}

TEST_F(FuseConvBn, GivesEachUseOfASharedWeightItsOwn) {
  expect_ops(R"(
    graph(%x: f32[?, 4, ?, ?], %y: f32[?, 4, ?, ?]) {
      %w = random[6, 4, 1, 1]
      return batch_norm(conv(%x, %w), random[6], random[6], random[6], random[6]{0.5, 2.0}), batch_norm(conv(%y, %w), random[6], random[6], random[6], random[6]{0.5, 2.0}), conv(%y, %w)
    })",
             "conv conv conv");
}

TEST_F(FuseConvBn, LeavesANormAlongAnotherAxis) {
  expect_declined(R"(
    graph(%x: f32[?, 6, 4]) {
      return batch_norm(linear(%x, random[6, 4]), random[6], random[6], random[6], random[6]{0.5, 2.0})
    })",
                  "axis other than the channels");
}

TEST_F(FuseConvBn, NamesTheOtherReader) {
  expect_declined(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      %y = conv(%x, random[6, 4, 1, 1]) @ "conv1"
      %z = batch_norm(%y, random[6], random[6], random[6], random[6]{0.5, 2.0})
      %sum = add(%z, %y) @ "add"
      return %sum
    })",
                  "the output of conv1 is also read by add");
}

TEST_F(FuseConvBn, NeedsRunningStatistics) {
  expect_declined(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return batch_norm(conv(%x, random[6, 4, 1, 1]), random[6], random[6])
    })",
                  "no running statistics");
}

TEST_F(FuseConvBn, NeedsConstantWeights) {
  expect_declined(R"(
    graph(%x: f32[?, 4], %w: f32[6, 4]) {
      return batch_norm(linear(%x, %w), random[6], random[6], random[6], random[6]{0.5, 2.0})
    })",
                  "is not a constant");
}

}  // namespace
}  // namespace tracefold
