#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using FuseClampFakeQuantize = PassFixture;

TEST_F(FuseClampFakeQuantize, DropsAClampAroundTheRange) {
  expect_ops("graph(%x: f32[?, 4]) { return fake_quantize(clamp(%x, max=2.55), 0.01, 0) }", "fake_quantize");
  expect_ops(R"(
    graph(%x: f32[?, 2]) {
      return fake_quantize(clamp(%x, min=-2.0, max=2.0), f32[2]{0.01, 0.001}, i32[2]{128, 0}, per_channel=true, axis=1)
    })",
             "fake_quantize");
}

TEST_F(FuseClampFakeQuantize, LeavesAClampInsideTheRange) {
  expect_declined("graph(%x: f32[?, 4]) { return fake_quantize(clamp(%x, max=2.54), 0.01, 0) }", "reaches beyond");
}

TEST_F(FuseClampFakeQuantize, LeavesTwoLevels) {
  expect_declined("graph(%x: f32[?, 4]) { return threshold(clamp(%x, max=6.0), 7.0, 0.0, 1.0) }",
                  "only two levels");
}

}  // namespace
}  // namespace tracefold
