#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using FuseAddMul = PassFixture;

TEST_F(FuseAddMul, CollapsesAChain) {
  expect_rewritten("graph(%x: f32[?, 4]) { return add(mul(add(mul(%x, 2.0), 1.0), 3.0), 4.0) }",
                   "graph(%x: f32[?, 4]) { return add(mul(%x, 6.0), 7.0) }");
}

TEST_F(FuseAddMul, MixesScalarsAndVectors) {
  expect_rewritten("graph(%x: f32[?, 4]) { return div(sub(mul(%x, random[4]), 1.0), 4.0) }",
                   "graph(%x: f32[?, 4]) { return add(mul(%x, random[4]), -0.25) }");
}

TEST_F(FuseAddMul, LeavesAnInnerValueWithAnotherReader) {
  expect_declined(R"(
    graph(%x: f32[?, 4]) {
      %y = mul(%x, 2.0)
      return mul(%y, 3.0), %y
    })",
                  "also read by");
}

TEST_F(FuseAddMul, LeavesAShiftThatRounds) {
  expect_declined("graph(%x: f32[?, 4]) { return add(add(%x, 12582912.0), -12582912.0) }", "would lose digits");
}

TEST_F(FuseAddMul, LeavesRoundingThatReachesAFloor) {
  expect_declined("graph(%x: f32[?, 4]) { return aten::floor(mul(mul(%x, 41.0), 0.024390243902439025)) }",
                  "aten::floor");
}

TEST_F(FuseAddMul, LeavesIntegers) {
  expect_declined("graph(%x: i64[?, 4]) { return mul(mul(%x, 2), 3) }", "not a floating-point");
}

TEST_F(FuseAddMul, LeavesAShiftThatCancelsBesideWhatFollows) {
  for (const char* chain : {"add(mul(add(%x, -48.5), 1000.0), 1.0)", "add(add(%x, -48.5), 0.001)",
                            "mul(add(mul(%x, 2.0), -97.0), 1000.0)"})
    expect_declined(std::string("graph(%x: f32[?, 4]) { return ") + chain + " }", "would lose digits");
}

}  // namespace
}  // namespace tracefold
