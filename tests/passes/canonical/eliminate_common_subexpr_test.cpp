#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using EliminateCommonSubexpr = PassFixture;

TEST_F(EliminateCommonSubexpr, MergesEqualChains) {
  expect_rewritten("graph(%x: f32[?, 4]) { return add(tanh(mul(%x, 2.0)), tanh(mul(%x, 2.0))) }", R"(
    graph(%x: f32[?, 4]) {
      %y = tanh(mul(%x, 2.0))
      return add(%y, %y)
    })");
}

TEST_F(EliminateCommonSubexpr, TellsAttributesAndNumberTypesApart) {
  expect_ignored(R"(
    graph(%x: f32[?, 4]) {
      return leaky_relu(%x, slope=0.1), leaky_relu(%x, slope=0.2), mul(%x, 2), mul(%x, 2.0)
    })");
}

TEST_F(EliminateCommonSubexpr, LeavesRandomOps) {
  expect_ignored("graph(%x: f32[?, 4]) { return sub(aten::rand_like(%x), aten::rand_like(%x)) }");
}

TEST_F(EliminateCommonSubexpr, LeavesReadsOnEitherSideOfAWrite) {
  expect_ignored(R"(
    graph(%x: f32[?, 4] !written) {
      %before = tanh(%x)
      %written !written = aten::relu_(%x)
      return %before, tanh(%x)
    })");
}

TEST_F(EliminateCommonSubexpr, LeavesAValueThatIsWrittenLater) {
  expect_declined(R"(
    graph(%x: f32[?, 4]) {
      %y = tanh(%x)
      %z !written = tanh(%x)
      return %y, aten::relu_(%z)
    })",
                  "written in place");
}

}  // namespace
}  // namespace tracefold
