#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using FuseReluFakeQuantize = PassFixture;

TEST_F(FuseReluFakeQuantize, DropsAReluThatAllReadersRepeat) {
  expect_ops(R"(
    graph(%x: f32[?, 4]) {
      %y = relu(%x)
      return fake_quantize(%y, 0.02, 0), fake_quantize(%y, 0.5, -8, min=-8, max=7)
    })",
             "fake_quantize fake_quantize");
}

TEST_F(FuseReluFakeQuantize, LowersNegativeThresholds) {
  expect_ops(R"(
    graph(%x: f32[?, 4]) {
      return threshold(relu(%x), f32[4]{0.5, -0.5, 0.0, -2.0}, -1.0, 1.0)
    })",
             "threshold");
}

TEST_F(FuseReluFakeQuantize, LeavesARangeThatStartsBelowZero) {
  expect_declined("graph(%x: f32[?, 4]) { return fake_quantize(relu(%x), 0.02, 1) }", "reaches beyond");
}

TEST_F(FuseReluFakeQuantize, LeavesARangeThatIsNotConstant) {
  expect_declined("graph(%x: f32[?, 4], %scale: f32[1]) { return fake_quantize(relu(%x), %scale, i32[1]{0}) }",
                  "not constant");
}

TEST_F(FuseReluFakeQuantize, LeavesAReluWithAnotherReader) {
  expect_declined(R"(
    graph(%x: f32[?, 4]) {
      %y = relu(%x)
      return fake_quantize(%y, 0.02, 0), tanh(%y)
    })",
                  "also read by tanh");
}

}  // namespace
}  // namespace tracefold
