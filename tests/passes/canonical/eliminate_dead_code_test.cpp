#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using EliminateDeadCode = PassFixture;

TEST_F(EliminateDeadCode, DropsAnUnreadChain) {
  expect_rewritten(R"(
    graph(%x: f32[?, 4]) {
      %unread = relu(linear(%x, random[3, 4]))
      return tanh(%x)
    })",
                   "graph(%x: f32[?, 4]) { return tanh(%x) }");
}

TEST_F(EliminateDeadCode, KeepsEffects) {
  expect_ignored(R"(
    graph(%x: f32[?, 4] !written) {
      %unread !written = aten::relu_(%x)
      return tanh(%x)
    })");
}

TEST_F(EliminateDeadCode, LeavesWhatIsKept) {
  config().keep = {"probe"};
  expect_declined(R"(
    graph(%x: f32[?, 4]) {
      %unread = relu(%x) @ "probe"
      return tanh(%x)
    })",
                  "is kept by");
}

}  // namespace
}  // namespace tracefold
