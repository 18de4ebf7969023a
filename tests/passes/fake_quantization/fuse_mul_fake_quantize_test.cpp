#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using FuseMulFakeQuantize = PassFixture;

TEST_F(FuseMulFakeQuantize, MovesAPositiveFactorIntoTheRange) {
  expect_rewritten("graph(%x: f32[?, 4]) { return fake_quantize(mul(%x, random[4]{0.5, 2.0}), 0.02, 7) }",
                   "graph(%x: f32[?, 4]) { return fake_quantize(%x, 0.02, 7, random[4]) }");
  expect_rewritten("graph(%x: f32[?, 4]) { return threshold(mul(%x, 3.0), 1.0, 0.0, 1.0) }",
                   "graph(%x: f32[?, 4]) { return threshold(%x, 1.0, 0.0, 1.0, 3.0) }");
}

TEST_F(FuseMulFakeQuantize, LeavesAFactorThatIsZeroOrNegative) {
  expect_declined("graph(%x: f32[?, 2]) { return fake_quantize(mul(%x, f32[2]{1.0, 0.0}), 0.02, 7) }",
                  "not positive");
}

}  // namespace
}  // namespace tracefold
