#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using EliminateReshape = PassFixture;

TEST_F(EliminateReshape, MergesAChain) {
  expect_ops("graph(%x: f32[?, 4]) { return reshape(unsqueeze(reshape(%x, -1, 2, 2), axis=1), -1, 2) }", "reshape");
}

TEST_F(EliminateReshape, DropsAFlattenAfterALinear) {
  expect_ops("graph(%x: f32[?, 4]) { return flatten(linear(%x, random[6, 4]), first=1) }", "linear");
}

TEST_F(EliminateReshape, LetsAGlobalPoolGiveTheFlatShape) {
  expect_rewritten("graph(%x: f32[?, 4, ?, ?]) { return flatten(global_pool(%x), first=1) }",
                   "graph(%x: f32[?, 4, ?, ?]) { return global_pool(%x, flat=true) }");
}

TEST_F(EliminateReshape, DropsAxesThatABroadcastAdds) {
  expect_rewritten("graph(%x: f32[?, 4], %y: f32[4]) { return add(%x, unsqueeze(%y, axis=0)) }",
                   "graph(%x: f32[?, 4], %y: f32[4]) { return add(%x, %y) }");
}

TEST_F(EliminateReshape, KeepsAxesThatRaiseTheRank) {
  expect_ignored("graph(%x: f32[4], %y: f32[4]) { return add(%x, unsqueeze(%y, axis=0)) }");
}

TEST_F(EliminateReshape, LeavesAPoolWithAnotherReader) {
  expect_declined(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      %y = global_pool(%x)
      return flatten(%y, first=1), %y
    })",
                  "also read by");
}

}  // namespace
}  // namespace tracefold
