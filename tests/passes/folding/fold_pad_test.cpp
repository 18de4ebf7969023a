#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using FoldPad = PassFixture;

TEST_F(FoldPad, JoinsUnevenPadding) {
  expect_rewritten(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return conv(pad(%x, amounts=[0, 1, 2, 3]), random[6, 4, 3, 3], pad_begin=[1, 1], pad_end=[1, 1])
    })",
                   R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return conv(%x, random[6, 4, 3, 3], pad_begin=[3, 1], pad_end=[4, 2])
    })");
}

TEST_F(FoldPad, LeavesOtherPadding) {
  expect_declined(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return conv(pad(%x, amounts=[1, 1], value=1.0), random[6, 4, 3, 3])
    })",
                  "does not pad with zeros");
  expect_declined("graph(%x: f32[?, 4, ?, ?]) { return conv(pad(%x, amounts=[-1, 1]), random[6, 4, 3, 3]) }",
                  "crops");
  expect_declined(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return conv(pad(%x, amounts=[0, 0, 0, 0, 1, 0]), random[6, 5, 3, 3])
    })",
                  "not spatial");
}

TEST_F(FoldPad, LeavesATransposedConvolution) {
  expect_declined(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return conv(pad(%x, amounts=[1, 1]), random[4, 6, 3, 3], transposed=true)
    })",
                  "transposed");
}

}  // namespace
}  // namespace tracefold
