#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using CompressQuantizedWeights = PassFixture;

TEST_F(CompressQuantizedWeights, StoresSignedIntegersAndNoPassUndoesIt) {
  config().passes = {"default"};
  expect_rewritten(R"(
    graph(%x: f32[?, 4]) {
      return linear(%x, fake_quantize(random[1, 4], 0.01, 0, min=-128, max=127))
    })",
                   "graph(%x: f32[?, 4]) { return linear(%x, dequantize(i8[1, 4]{0, 0, 0, 0}, random[])) }");
}

TEST_F(CompressQuantizedWeights, StoresUnsignedIntegersWithAZeroPoint) {
  config().passes.front().options["mode"] = std::string("unsigned");
  expect_rewritten(R"(
    graph(%x: f32[?, 4]) {
      return linear(%x, fake_quantize(random[2, 4], f32[2]{0.1, 0.2}, i32[2]{0, 1}, min=-8, max=7, per_channel=true))
    })",
                   R"(
    graph(%x: f32[?, 4]) {
      return linear(%x, dequantize(u8[2, 4]{0, 0, 0, 0, 0, 0, 0, 0}, random[2, 1], random[2, 1]))
    })");
}

TEST_F(CompressQuantizedWeights, LeavesAScaleThatIsNotConstant) {
  expect_declined("graph(%scale: f32[1]) { return fake_quantize(random[2, 4], %scale, i32[1]{0}) }",
                  "constant grid");
}

}  // namespace
}  // namespace tracefold
