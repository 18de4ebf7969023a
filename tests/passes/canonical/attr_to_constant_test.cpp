#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using AttrToConstant = PassFixture;

TEST_F(AttrToConstant, TurnsAParameterIntoAConstant) {
  expect_rewritten(R"(
    graph(%x: f32[?, 4]) {
      return linear(%x, attribute(random[3, 4], path="weight"))
    })",
                   "graph(%x: f32[?, 4]) { return linear(%x, random[3, 4]) }");
}

TEST_F(AttrToConstant, LeavesState) {
  expect_declined(R"(
    graph(%x: f32[?, 4]) {
      return add(%x, attribute(random[4], path="count", is_state=true))
    })",
                  "a method writes it");
}

}  // namespace
}  // namespace tracefold
