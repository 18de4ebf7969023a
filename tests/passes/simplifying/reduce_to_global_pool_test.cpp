#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using ReduceToGlobalPool = PassFixture;

TEST_F(ReduceToGlobalPool, TakesOneStepOrSeveral) {
  expect_rewritten("graph(%x: f32[?, 4, ?, ?]) { return mean(%x, axes=[-1, 2], keep_axes=true) }",
                   "graph(%x: f32[?, 4, ?, ?]) { return global_pool(%x) }");
  expect_rewritten("graph(%x: f32[?, 4, ?, ?]) { return mean(mean(%x, axes=[2]), axes=[2]) }",
                   "graph(%x: f32[?, 4, ?, ?]) { return global_pool(%x, flat=true) }");
}

TEST_F(ReduceToGlobalPool, IgnoresOtherAxes) {
  expect_ignored("graph(%x: f32[?, 4, ?, ?]) { return mean(%x, axes=[1, 2, 3]), mean(%x, axes=[3]) }");
}

TEST_F(ReduceToGlobalPool, NeedsTheRank) {
  expect_declined("graph(%x: tensor) { return mean(%x, axes=[2, 3]) }", "an example would help");
}

}  // namespace
}  // namespace tracefold
