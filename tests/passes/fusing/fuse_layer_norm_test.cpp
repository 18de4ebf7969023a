#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using FuseLayerNorm = PassFixture;

TEST_F(FuseLayerNorm, FindsOneThatIsSpelledOut) {
  expect_rewritten(R"(
    graph(%x: f32[?, 4]) {
      %d = sub(%x, mean(%x, axes=[-1], keep_axes=true))
      %variance = mean(pow(%d), axes=[-1], keep_axes=true)
      return add(mul(div(%d, sqrt(add(%variance, 0.001))), random[4]), random[4])
    })",
                   R"(
    graph(%x: f32[?, 4]) {
      return layer_norm(%x, random[4], random[4], shape=[4], epsilon=0.001)
    })");
}

TEST_F(FuseLayerNorm, JoinsTheResidualAdd) {
  expect_ops(R"(
    graph(%x: f32[?, 4]) {
      return layer_norm(add(%x, tanh(%x)), random[4], random[4], shape=[4])
    })",
             "tanh add+layer_norm");
}

TEST_F(FuseLayerNorm, LeavesAScaleAlongAnotherAxis) {
  expect_declined("graph(%x: f32[4, 4]) { return mul(layer_norm(%x, shape=[4]), random[4, 1]) }",
                  "other than the normalized one");
}

}  // namespace
}  // namespace tracefold
