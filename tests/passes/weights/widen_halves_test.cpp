#include "support/pass_fixture.h"

namespace tracefold {
namespace {

// The numbers are whole and small, so that 16 bits round none of them.
using WidenHalves = PassFixture;

TEST_F(WidenHalves, LeavesCastsOnlyAtTheEnds) {
  expect_ops(R"(
    graph(%x: f32[?, 2]) {
      %y = linear(cast(aten::sign(%x), dtype=bf16), bf16[2, 2]{1, 2, -3, 4}, bf16[2]{1, 2})
      %a, %b = split(relu(%y), axis=1, size=1)
      return cast(reshape(add(%a, %b), size(%y, axis=0)), dtype=f32)
    })",
             "aten::sign decompress linear relu split add size reshape");
}

TEST_F(WidenHalves, GivesAConvolutionWideWeights) {
  expect_ops("graph(%x: f32[?, 1, 3, 3]) { return conv(cast(aten::sign(%x), dtype=f16), f16[1, 1, 1, 1]{3}) }",
             "aten::sign conv cast");
}

TEST_F(WidenHalves, KeepsARoundingThatTheModelMeans) {
  expect_ops(R"(
    graph(%x: f32[?, 1]) {
      return linear(cast(aten::sign(%x), dtype=f16), f16[1, 1]{2}), cast(cast(%x, dtype=bf16), dtype=f32)
    })",
             "aten::sign decompress linear cast cast cast");
}

TEST_F(WidenHalves, LeavesALayerWhoseRoundingMatters) {
  expect_declined("graph(%x: bf16[?, 2]) { return aten::floor(linear(%x, bf16[1, 2]{0.1, 0.2})) }", "rounding");
}

TEST_F(WidenHalves, IsNotForThePortableTarget) {
  config().target = Target::Portable;
  expect_ignored("graph(%x: bf16[?, 2]) { return linear(%x, bf16[1, 2]{0.1, 0.2}) }");
}

}  // namespace
}  // namespace tracefold
