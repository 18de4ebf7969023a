#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using RecognizeActivations = PassFixture;

TEST_F(RecognizeActivations, FindsHardswishAndHardsigmoid) {
  expect_ops("graph(%x: f32[?, 4, ?, ?]) { return div(mul(%x, clamp(add(%x, 3.0), max=6.0)), 6.0) }", "hardswish");
  expect_ops("graph(%x: f32[?, 4, ?, ?]) { return clamp(add(div(%x, 6.0), 0.5), max=1.0) }", "hardsigmoid");
}

TEST_F(RecognizeActivations, FindsSiluAndMish) {
  expect_ops("graph(%x: f32[?, 4, ?, ?]) { return mul(sigmoid(%x), %x) }", "silu");
  expect_ops("graph(%x: f32[?, 4, ?, ?]) { return mul(%x, tanh(softplus(%x))) }", "mish");
}

TEST_F(RecognizeActivations, FindsBothFormsOfGelu) {
  expect_rewritten(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return mul(mul(%x, 0.5), add(erf(div(%x, 1.4142135623730951)), 1.0))
    })",
                   "graph(%x: f32[?, 4, ?, ?]) { return gelu(%x) }");
  expect_rewritten(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      %u = mul(add(%x, mul(pow(%x, exponent=3.0), 0.044715)), 0.7978845608028654)
      return mul(mul(0.5, %x), add(1.0, tanh(%u)))
    })",
                   "graph(%x: f32[?, 4, ?, ?]) { return gelu(%x, tanh=true) }");
}

TEST_F(RecognizeActivations, JoinsMinAndMaxIntoAClamp) {
  expect_rewritten("graph(%x: f32[?, 4]) { return min(max(%x, -1.0), 2.0) }",
                   "graph(%x: f32[?, 4]) { return clamp(%x, min=-1.0, max=2.0) }");
}

TEST_F(RecognizeActivations, IgnoresLookAlikes) {
  expect_ignored(R"(
    graph(%x: f32[?, 4, ?, ?], %y: f32[?, 4, ?, ?]) {
      return mul(%x, sigmoid(%y)), mul(%x, clamp(add(%x, 2.0), max=6.0))
    })");
}

TEST_F(RecognizeActivations, LeavesAGateWithAnotherReader) {
  expect_declined(R"(
    graph(%x: f32[?, 4]) {
      %gate = sigmoid(%x)
      return mul(%x, %gate), %gate
    })",
                  "also read by");
}

}  // namespace
}  // namespace tracefold
