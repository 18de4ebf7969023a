#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using FuseRmsNorm = PassFixture;

TEST_F(FuseRmsNorm, FindsOneThatIsSpelledOut) {
  for (const std::string normal : {"mul(%x, rsqrt(%variance))", "div(%x, sqrt(%variance))"}) {
    expect_rewritten(R"(
      graph(%x: f32[?, 4]) {
        %variance = add(mean(pow(%x), axes=[-1], keep_axes=true), 0.001)
        return mul(random[4], )" +
                         normal + ") }",
                     "graph(%x: f32[?, 4]) { return aten::rms_norm(%x, [4], random[4], 0.001) }");
  }
}

TEST_F(FuseRmsNorm, LeavesOneOfAnotherDtypeOrAFreeWidth) {
  const std::string body = "{ return mul(%x, rsqrt(add(mean(pow(%x), axes=[-1], keep_axes=true), 0.001))) }";
  expect_declined("graph(%x: f64[?, 4]) " + body, "float32");
  expect_declined("graph(%x: f32[4, ?]) " + body, "width");
}

TEST_F(FuseRmsNorm, LeavesAScaleAlongAnotherAxis) {
  expect_declined("graph(%x: f32[4, 4]) { return mul(aten::rms_norm(%x, [4]), random[4, 1]) }",
                  "each normalized element");
}

}  // namespace
}  // namespace tracefold
