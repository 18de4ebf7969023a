#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using PreluToLeakyRelu = PassFixture;

TEST_F(PreluToLeakyRelu, TakesEqualSlopes) {
  expect_rewritten("graph(%x: f32[?, 4]) { return prelu(%x, f32[4]{0.25, 0.25, 0.25, 0.25}) }",
                   "graph(%x: f32[?, 4]) { return leaky_relu(%x, slope=0.25) }");
}

TEST_F(PreluToLeakyRelu, LeavesSlopesThatDiffer) {
  expect_declined("graph(%x: f32[?, 4]) { return prelu(%x, random[4]) }", "slopes differ");
}

}  // namespace
}  // namespace tracefold
