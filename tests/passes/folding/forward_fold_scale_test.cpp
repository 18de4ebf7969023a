#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using ForwardFoldScale = PassFixture;

TEST_F(ForwardFoldScale, MovesABatchNormIntoAllItsReaders) {
  expect_ops(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      %y = batch_norm(%x, random[4], random[4], random[4], random[4]{0.5, 2.0})
      return conv(%y, random[6, 4, 3, 3]), conv(%y, random[6, 2, 1, 1], groups=2)
    })",
             "conv conv");
}

TEST_F(ForwardFoldScale, MovesAPositiveFactorAcrossARelu) {
  expect_ops(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return conv(relu(mul(%x, random[4, 1, 1]{0.5, 2.0})), random[6, 4, 3, 3], pad_begin=[1, 1], pad_end=[1, 1])
    })",
             "relu conv");
}

TEST_F(ForwardFoldScale, RepeatsAFactorAcrossAFlatten) {
  expect_ops(R"(
    graph(%x: f32[?, 4, 2, 3]) {
      return linear(flatten(mul(%x, random[4, 1, 1]), first=1), random[5, 24])
    })",
             "flatten linear");
}

TEST_F(ForwardFoldScale, UsesAChannelCountThatOnlyTheExampleShows) {
  expect_ops("graph(%x: f32[?, ?=4, ?, ?]) { return conv(mul(%x, random[4, 1, 1]), random[6, 4, 1, 1]) }", "conv");
}

TEST_F(ForwardFoldScale, LeavesAFactorThatMayWidenItsOperand) {
  expect_declined("graph(%x: f32[?, ?, ?, ?]) { return conv(mul(%x, random[4, 1, 1]), random[6, 4, 1, 1]) }",
                  "may widen");
}

TEST_F(ForwardFoldScale, KeepsAShiftOutOfPaddingAndGaps) {
  expect_declined(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return conv(add(%x, 1.0), random[6, 4, 3, 3], pad_begin=[1, 1], pad_end=[1, 1])
    })",
                  "would see the shift");
  expect_declined(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return conv(add(%x, 1.0), random[4, 6, 1, 1], stride=[2, 2], transposed=true)
    })",
                  "would see the shift");
}

TEST_F(ForwardFoldScale, KeepsAShiftAheadOfARelu) {
  expect_declined("graph(%x: f32[?, 4]) { return linear(relu(add(%x, 1.0)), random[6, 4]) }",
                  "a shift cannot cross");
}

TEST_F(ForwardFoldScale, KeepsAZeroAheadOfAConstantAdd) {
  expect_declined(R"(
    graph(%x: f32[?, 2]) {
      return linear(relu(add(mul(%x, f32[2]{0.0, 1.0}), 1.0)), random[6, 2])
    })",
                  "only a positive factor");
}

TEST_F(ForwardFoldScale, MovesAShiftOfTheInputOnlyIfItIsSmallBesideTheBias) {
  expect_ops("graph(%x: f32[?, 4]) { return linear(add(%x, -2.0), random[6, 4], random[6]) }", "linear");
  expect_declined("graph(%x: f32[?, 4]) { return linear(add(%x, -2.0), random[6, 4]{100.0, 900.0}, random[6]) }",
                  "beside the bias");
  expect_declined("graph(%x: f32[?, 4]) { return linear(add(%x, -2.0), random[6, 4]) }", "beside the bias");
}

TEST_F(ForwardFoldScale, MovesAShiftOfWhatALayerHasRoundedAnyway) {
  expect_ops("graph(%x: f32[?, 4]) { return linear(add(tanh(linear(%x, random[4, 4])), 3.0), random[6, 4]) }",
             "linear tanh linear");
}

}  // namespace
}  // namespace tracefold
