#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using FuseResidual = PassFixture;

TEST_F(FuseResidual, JoinsTheAddAndTheActivation) {
  expect_ops(R"(
    graph(%x: f32[?, 4, ?, ?], %y: f32[?, 4, ?, ?]) {
      return relu(add(%y, conv(%x, random[4, 4, 1, 1])))
    })",
             "conv+add+relu");
}

TEST_F(FuseResidual, KeepsBroadcasting) {
  expect_ops(R"(
    graph(%x: f32[?, 4, 1, 1], %y: f32[?, 4, ?, ?]) {
      return add(conv(%x, random[4, 4, 1, 1]), %y)
    })",
             "conv+add");
}

TEST_F(FuseResidual, LeavesALayerThatIsAddedToItself) {
  expect_declined(R"(
    graph(%x: f32[?, 4]) {
      %y = linear(%x, random[4, 4])
      return add(%y, %y)
    })",
                  "added to itself");
}

TEST_F(FuseResidual, DoesNotMoveAReadPastAWrite) {
  expect_declined(R"(
    graph(%x: f32[?, 4] !written) {
      %y = linear(%x, random[4, 4])
      %z !written = aten::relu_(%x)
      return add(%y, tanh(%z))
    })",
                  "written in place");
}

}  // namespace
}  // namespace tracefold
