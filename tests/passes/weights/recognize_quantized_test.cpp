#include "support/pass_fixture.h"

#include <fmt/format.h>

namespace tracefold {
namespace {

using RecognizeQuantized = PassFixture;

std::string round_trip(std::string_view bounds, double scale) {
  return fmt::format(R"(
    graph(%x: f32[?, 9]) {{
      %bytes = cast(clamp(add(aten::round(mul(%x, 128.0)), -3), {}), dtype=i8)
      return mul(sub(cast(%bytes, dtype=f32), -3), {})
    }})",
                     bounds, scale);
}

TEST_F(RecognizeQuantized, FindsARoundTripThroughBytes) {
  expect_rewritten(round_trip("min=-100, max=127", 1.0 / 128),
                   "graph(%x: f32[?, 9]) { return quantize(%x, scale=0.0078125, zero_point=97, max=227) }");
}

TEST_F(RecognizeQuantized, LeavesOneThatIsNoGrid) {
  expect_declined(round_trip("min=-100, max=127", 0.01), "another scale");
  expect_declined(round_trip("min=0, max=255", 1.0 / 128), "grid of 8 bits");
}

TEST_F(RecognizeQuantized, FindsIntegerWeights) {
  expect_rewritten(
      R"(
    graph(%x: f32[?, 2]) {
      %w = mul(f32[3]{0.1, 0.2, 0.3}, sub(cast(u8[2, 3]{0, 9, 255, 128, 7, 1}, dtype=f32), 128))
      return linear(%x, transpose(%w, first=0, second=1))
    })",
      "graph(%x: f32[?, 2]) { return linear(%x, dequantize(i8[3, 2]{0, 0, 0, 0, 0, 0}, random[3, 1])) }");
  expect_ops("graph(%x: f32[?, 2]) { return linear(%x, mul(sub(cast(u8[1, 2]{0, 255}, dtype=f32), 3), 0.5)) }",
             "dequantize linear");
}

TEST_F(RecognizeQuantized, LeavesIntegersThatWrapAround) {
  expect_declined("graph(%x: f32[?, 2]) { return linear(%x, mul(sub(u8[1, 2]{0, 255}, 3), f32[1]{0.5})) }",
                  "not its integers");
}

}  // namespace
}  // namespace tracefold
