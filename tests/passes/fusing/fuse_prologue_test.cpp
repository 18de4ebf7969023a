#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using FusePrologue = PassFixture;

TEST_F(FusePrologue, JoinsANormAndItsRelu) {
  config().passes = {"FuseActivation", "FusePrologue"};
  expect_ops(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return conv(relu(batch_norm(%x, random[4], random[4], random[4], random[4]{0.5, 2.0})), random[6, 4, 1, 1])
    })",
             "batch_norm+relu+conv");
}

TEST_F(FusePrologue, JoinsAGate) {
  expect_ops("graph(%x: f32[?, 4, ?, ?]) { return conv(mul(%x, global_pool(%x)), random[6, 4, 1, 1]) }",
             "global_pool mul+conv");
}

TEST_F(FusePrologue, IgnoresAWiderKernel) {
  expect_ignored(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return conv(batch_norm(%x, random[4], random[4], random[4], random[4]{0.5, 2.0}), random[6, 4, 3, 3])
    })");
}

TEST_F(FusePrologue, LeavesANormWithAnotherReader) {
  expect_declined(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      %y = batch_norm(%x, random[4], random[4], random[4], random[4]{0.5, 2.0})
      return conv(%y, random[6, 4, 1, 1]), %y
    })",
                  "also read by");
}

}  // namespace
}  // namespace tracefold
