#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using ConstantFold = PassFixture;

TEST_F(ConstantFold, EvaluatesAChainOfConstants) {
  expect_rewritten(R"(
    graph(%x: f32[?, 4]) {
      return linear(%x, transpose(add(mul(random[4, 3], random[3]), 1.0), first=0, second=1))
    })",
                   "graph(%x: f32[?, 4]) { return linear(%x, random[3, 4]) }");
}

TEST_F(ConstantFold, FoldsOnlySizesThatAreProven) {
  expect_rewritten("graph(%x: f32[?, 4, ?, ?]) { return reshape(%x, size(%x, axis=0), size(%x, axis=1), -1) }",
                   "graph(%x: f32[?, 4, ?, ?]) { return reshape(%x, size(%x, axis=0), 4, -1) }");
}

TEST_F(ConstantFold, LeavesRandomOps) {
  expect_ignored("graph(%x: f32[?, 4]) { return add(%x, aten::rand_like(random[4])) }");
}

TEST_F(ConstantFold, LeavesAResultThatIsFarLarger) {
  expect_declined("graph(%x: f32[?, 4]) { return mul(random[1000, 1], random[1, 1000]) }", "far larger");
}

TEST_F(ConstantFold, TakesItsLimitFromTheConfig) {
  config().passes.front().options["max_growth"] = int64_t{0};
  expect_declined("graph(%x: f32[?, 4]) { return mul(random[10, 1], random[1, 10]) }", "far larger");
}

TEST_F(ConstantFold, LeavesAnExpressionThatFails) {
  expect_declined("graph(%x: f32[?, 4]) { return aten::dot(random[3], random[4]) }", "it fails when it runs");
}

}  // namespace
}  // namespace tracefold
