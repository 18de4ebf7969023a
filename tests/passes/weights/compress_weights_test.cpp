#include "support/pass_fixture.h"

namespace tracefold {
namespace {

class CompressWeights : public PassFixture {
 protected:
  CompressWeights() { config().weights = WeightFormat::Int8; }
};

TEST_F(CompressWeights, StoresAMatrixInEachFormat) {
  for (const WeightFormat format : {WeightFormat::Bf16, WeightFormat::Int8, WeightFormat::Int4}) {
    config().weights = format;
    expect_ops("graph(%x: f32[?, 70]) { return linear(%x, random[90, 70], random[90]) }", "decompress linear");
    expect_ops("graph(%x: f32[?, 5]) { return linear(%x, transpose(random[5, 90], first=0, second=1)) }",
               "decompress linear");
  }
}

TEST_F(CompressWeights, KeepsRowsOfEqualOrTinyWeights) {
  config().weights = WeightFormat::Int4;
  expect_ops("graph(%x: f32[?, 2]) { return linear(%x, f32[3, 2]{0.5, 0.5, 0.0, 0.0, 1e-42, -1e-42}) }",
             "decompress linear");
  expect_ops("graph(%x: f32[?, 40]) { return mul(linear(%x, random[90, 40]{-1e-25, 1e-25}), 1e25) }",
             "decompress linear mul");
}

TEST_F(CompressWeights, LeavesWhatItCannotStore) {
  expect_declined("graph(%x: f32[?, 2]) { return linear(%x, f32[1, 2]{nan, 1.0}) }", "not finite");
  expect_declined("graph(%x: f32[?, 2], %w: f32[3, 2]) { return linear(%x, %w) }", "not a constant");
  expect_declined("graph(%x: f64[?, 2]) { return linear(%x, f64[1, 2]{0.5, 1.0}) }", "not f32");
  expect_declined("graph(%x: f32[?, 2]) { return aten::floor(linear(%x, random[3, 2])) }", "rounding");
  expect_ignored("graph(%x: f32[?, 2, ?, ?]) { return conv(%x, random[3, 2, 1, 1]) }");
}

TEST_F(CompressWeights, LeavesLayersToInt8) {
  config().precision = Precision::Int8;
  expect_ops(
      "graph(%x: f32[?, ?, 70]) { return linear(%x, random[90, 70]), aten::embedding(random[9, 70], i64[1]{3}) }",
      "quantize dequantize linear decompress aten::embedding");
}

TEST_F(CompressWeights, NeedsTheKey) {
  config().weights.reset();
  expect_ignored("graph(%x: f32[?, 2]) { return linear(%x, random[3, 2]) }");
}

}  // namespace
}  // namespace tracefold
