#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using QuantizeInt8 = PassFixture;

TEST_F(QuantizeInt8, QuantizesEveryKindOfLayer) {
  expect_ops("graph(%x: f32[?, 4, ?, ?]) { return conv(%x, random[6, 4, 3, 3], random[6]) }",
             "quantize dequantize dequantize conv");
  expect_ops(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return conv(%x, random[4, 3, 2, 2], random[6], groups=2, transposed=true)
    })",
             "quantize dequantize dequantize conv");
  expect_ops("graph(%x: f32[?, 4]) { return linear(%x, random[6, 4]) }", "quantize dequantize dequantize linear");
}

TEST_F(QuantizeInt8, TakesOneScaleForTheWholeWeight) {
  config().passes.front().options["per_channel"] = false;
  expect_rewritten("graph(%x: f32[?, ?, 2]) { return linear(%x, random[2, 2]) }", R"(
    graph(%x: f32[?, ?, 2]) {
      return linear(quantize(%x), dequantize(i8[2, 2]{0, 0, 0, 0}, random[1, 1]))
    })");
}

TEST_F(QuantizeInt8, KeepsTheBiasOfATinyOrEmptyFilter) {
  expect_ops(R"(
    graph(%x: f32[?, 2]) {
      return linear(%x, f32[3, 2]{1e-9, 1e-9, 0.0, 0.0, 1.0, -0.5}, f32[3]{30.0, -30.0, 0.0})
    })",
             "quantize dequantize dequantize linear");
}

TEST_F(QuantizeInt8, LeavesAWeightThatIsNotFinite) {
  expect_declined("graph(%x: f32[?, 2]) { return linear(quantize(%x, scale=0.1), f32[1, 2]{inf, 1.0}) }",
                  "not finite");
}

}  // namespace
}  // namespace tracefold
