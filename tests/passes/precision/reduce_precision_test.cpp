#include "support/pass_fixture.h"

namespace tracefold {
namespace {

class ReducePrecision : public PassFixture {
 protected:
  ReducePrecision() { config().precision = Precision::Tf32; }
};

TEST_F(ReducePrecision, MarksLayers) {
  expect_rewritten("graph(%x: f32[?, 4, ?, 8]) { return linear(conv(%x, random[6, 4, 1, 1]), random[3, 8]) }",
                   R"(graph(%x: f32[?, 4, ?, 8]) {
                        return linear(conv(%x, random[6, 4, 1, 1], precision=tf32), random[3, 8], precision=tf32) })");
}

TEST_F(ReducePrecision, MarksAttentionInEachSpelling) {
  config().precision = Precision::Bf16;
  expect_rewritten("graph(%x: f32[2, 5, 5]) { return attention(%x, %x, %x) }",
                   "graph(%x: f32[2, 5, 5]) { return attention(%x, %x, %x, precision=bf16) }");
  expect_rewritten(
      "graph(%x: f32[2, 5, 5]) { return matmul(softmax(matmul(%x, %x)), %x) }",
      "graph(%x: f32[2, 5, 5]) { return matmul(softmax(matmul(%x, %x, precision=bf16)), %x, precision=bf16) }");
}

TEST_F(ReducePrecision, LeavesWhatMustStayExact) {
  expect_declined("graph(%x: f32[?, 2]) { return linear(%x, f32[1, 2]{1.0, 1.0}) }", "exact sums");
  expect_declined("graph(%x: f32[?, 2]) { return aten::floor(linear(%x, random[3, 2])) }", "rounding");
  expect_declined("graph(%x: f64[?, 2]) { return linear(%x, f64[1, 2]{0.3, 0.7}) }", "not in f32");
  expect_declined("graph(%x: f32[?, 2], %w: f32[3, 2]) { return linear(%x, %w) }", "not a constant");
}

TEST_F(ReducePrecision, IgnoresWhatCannotGain) {
  expect_ignored("graph(%x: f32[?, 4, 9, 9]) { return conv(%x, random[4, 1, 3, 3], groups=4) }");
  config().target = Target::Portable;
  expect_ignored("graph(%x: f32[?, 2]) { return linear(%x, random[3, 2]) }");
}

}  // namespace
}  // namespace tracefold
