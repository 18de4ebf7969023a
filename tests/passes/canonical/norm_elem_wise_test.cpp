#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using NormElemWise = PassFixture;

TEST_F(NormElemWise, TurnsSubDivAndNegIntoAddAndMul) {
  expect_rewritten("graph(%x: f32[?, 4]) { return neg(div(sub(%x, 2.0), 4.0)) }",
                   "graph(%x: f32[?, 4]) { return mul(mul(add(%x, -2.0), 0.25), -1.0) }");
}

TEST_F(NormElemWise, MovesTheConstantToTheRight) {
  expect_rewritten("graph(%x: f32[?, 4]) { return sub(1.0, mul(random[4], %x)) }",
                   "graph(%x: f32[?, 4]) { return add(mul(mul(%x, random[4]), -1.0), 1.0) }");
}

TEST_F(NormElemWise, MakesImmediatesOfSingleElements) {
  expect_rewritten("graph(%x: f32[?, 4]) { return div(f32[1]{3.0}, min(f32[1, 1]{2.0}, %x)) }",
                   "graph(%x: f32[?, 4]) { return div(3.0, min(%x, 2.0)) }");
}

TEST_F(NormElemWise, KeepsAConstantThatAddsAxes) {
  expect_ignored("graph(%x: f32[?, 4]) { return add(%x, f32[1, 1, 1]{2.0}) }");
}

TEST_F(NormElemWise, LeavesAConstantThatPromotes) {
  expect_declined("graph(%x: f32[?, 4]) { return sub(%x, f64[1]{2.0}) }", "changes the dtype");
}

TEST_F(NormElemWise, LeavesADivisionByZero) {
  expect_declined("graph(%x: f32[?, 4]) { return div(%x, 0.0) }", "not be finite");
}

TEST_F(NormElemWise, AsksForAnExampleWhenTheDtypeIsUnknown) {
  expect_declined("graph(%x: tensor) { return div(%x, 2.0) }", "an example would help");
}

}  // namespace
}  // namespace tracefold
