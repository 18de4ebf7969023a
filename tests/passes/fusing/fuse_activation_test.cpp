#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using FuseActivation = PassFixture;

TEST_F(FuseActivation, JoinsLayersSumsAndNorms) {
  expect_ops("graph(%x: f32[?, 4, ?, ?]) { return gelu(conv(%x, random[6, 4, 1, 1])) }", "conv+gelu");
  expect_ops("graph(%x: f32[?, 4, ?, ?], %y: f32[?, 4, ?, ?]) { return hardswish(add(%x, %y)) }", "add+hardswish");
  expect_ops(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return relu(batch_norm(%x, random[4], random[4], random[4], random[4]{0.5, 2.0}))
    })",
             "batch_norm+relu");
}

TEST_F(FuseActivation, LeavesALayerWithAnotherReader) {
  expect_declined(R"(
    graph(%x: f32[?, 4]) {
      %y = linear(%x, random[6, 4])
      return relu(%y), %y
    })",
                  "also read by");
}

TEST_F(FuseActivation, SaysWhyAnActivationRemains) {
  expect_declined("graph(%x: f32[?, 4]) { return relu(%x) }", "is not from a layer");
}

}  // namespace
}  // namespace tracefold
