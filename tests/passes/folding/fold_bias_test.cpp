#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using FoldBias = PassFixture;

TEST_F(FoldBias, FoldsScalarsAndChannels) {
  expect_rewritten(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return add(random[6, 1, 1], sub(conv(%x, random[6, 4, 1, 1]), 2.0))
    })",
                   "graph(%x: f32[?, 4, ?, ?]) { return conv(%x, random[6, 4, 1, 1], random[6]) }");
  expect_rewritten("graph(%x: f32[?, 4]) { return add(linear(%x, random[6, 4], random[6]), random[1, 6]) }",
                   "graph(%x: f32[?, 4]) { return linear(%x, random[6, 4], random[6]) }");
}

TEST_F(FoldBias, LeavesAConstantThatVariesAlongTheWidth) {
  expect_declined("graph(%x: f32[?, 4, ?, 8]) { return add(conv(%x, random[8, 4, 1, 1]), random[8]) }",
                  "axis other than the channels");
}

TEST_F(FoldBias, LeavesAConstantThatChangesTheShape) {
  expect_declined("graph(%x: f32[?, 4]) { return add(linear(%x, random[6, 4]), random[1, 1, 6]) }", "adds axes");
  expect_declined("graph(%x: f32[?, 4]) { return add(linear(%x, random[1, 4]), random[6]) }", "widens");
}

TEST_F(FoldBias, LeavesAConstantThatIsNotFinite) {
  expect_declined("graph(%x: f32[?, 4]) { return add(linear(%x, random[2, 4]), f32[2]{0.0, -inf}) }", "not finite");
}

}  // namespace
}  // namespace tracefold
