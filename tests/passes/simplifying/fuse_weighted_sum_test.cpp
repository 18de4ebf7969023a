#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using FuseWeightedSum = PassFixture;

TEST_F(FuseWeightedSum, TakesBothFactorsOrOne) {
  expect_rewritten(R"(
    graph(%x: f32[?, 4, ?, ?], %y: f32[?, 4, ?, ?]) {
      return add(mul(%x, 0.25), mul(0.75, %y))
    })",
                   R"(
    graph(%x: f32[?, 4, ?, ?], %y: f32[?, 4, ?, ?]) {
      return weighted_sum(%x, %y, left=0.25, right=0.75)
    })");
  expect_rewritten("graph(%x: f32[?, 4, ?, ?], %y: f32[?, 4, ?, ?]) { return sub(%x, mul(%y, 2.0)) }",
                   "graph(%x: f32[?, 4, ?, ?], %y: f32[?, 4, ?, ?]) { return weighted_sum(%x, %y, right=-2.0) }");
}

TEST_F(FuseWeightedSum, LeavesMixedDtypes) {
  expect_declined("graph(%x: f32[?], %y: f64[?]) { return add(mul(%x, 0.25), %y) }", "changes the dtype");
}

}  // namespace
}  // namespace tracefold
