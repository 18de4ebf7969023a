// The kernels for weights in fewer bits against ATen, on sizes that leave partial groups, tiles and panels.

#include <tracefold/core/text/text.h>
#include <tracefold/runtime/context.h>

#include "support/program_fixture.h"

#include <ATen/ops/tensor.h>

namespace tracefold {
namespace {

using CompressedKernels = ProgramFixture;

constexpr std::array<std::pair<WeightFormat, std::string_view>, 3> kWeightFormats{
    {{WeightFormat::Bf16, "bf16 weights"},
     {WeightFormat::Int8, "int8 weights"},
     {WeightFormat::Int4, "int4 weights"}}};

TEST_P(CompressedKernels, Gemm) {
  for (const auto& [weights, kernel] : kWeightFormats) {
    for (const auto& [rows, inputs, outputs] :
         {std::array{1, 131, 150}, {2, 1, 1}, {8, 64, 17}, {9, 33, 64}, {337, 95, 70}}) {
      expect_runs_with_weights(weights, kernel,
                               fmt::format(R"(
        graph(%x: f32[{0}, {1}], %y: f32[{0}, {2}]) {{
          return linear(%x, random[{2}, {1}]), relu(add(silu(linear(%x, random[{2}, {1}], random[{2}])), %y))
        }})",
                                           rows, inputs, outputs));
    }
  }
}

TEST_P(CompressedKernels, TheModelsOwnWeights) {
  expect_runs_with_weights({}, "f16 weights", R"(
    graph(%x: f32[7, 37]) { return linear(%x, decompress(cast(random[70, 37], dtype=f16), columns=37, exact=true)) })");
  expect_runs_with_weights({}, "int8 weights", R"(
    graph(%x: f32[7, 37]) { return linear(%x, mul(cast(random[70, 37]{-128.0, 127.0}, dtype=i8), random[70, 1])) })");
}

TEST_P(CompressedKernels, TablesAloneAndTied) {
  for (const auto& [weights, kernel] : kWeightFormats) {
    expect_runs_with_weights(weights, "packed embedding", R"(
      graph(%x: f32[2, 2, 45]) {
        %table = identity(random[70, 45])
        %tied = aten::embedding(%table, i64[2, 2]{0, 69, 64, 17})
        return linear(add(add(%x, %tied), aten::embedding(random[9, 45], i32[2]{8, 3})), %table)
      })");
  }
}

// Each weight is exact in 8 bits, and zero where the outlier is.
TEST_P(CompressedKernels, AnOutlierLeavesItsNeighboursTheirPrecision) {
  const std::string text = "graph(%x: f32[?, 3]) { return linear(%x, dequantize(i8[1, 3]{0, 5, -7}, f32[]{1.0})) }";
  const runtime::Context program(parse(text), {});
  const at::Tensor outliers = at::tensor({1000.0F, 0.3F, -0.9F}).unsqueeze(0);
  EXPECT_NEAR(program.run({outliers}).front().toTensor().item<double>(), 7.8, 0.2);
  const at::Tensor counts = at::tensor({3.0F, 11.0F, 1.0F}).unsqueeze(0);
  EXPECT_EQ(program.run({counts}).front().toTensor().item<double>(), 48);
}

TRACEFOLD_ON_EVERY_INSTRUCTION_SET(CompressedKernels);

}  // namespace
}  // namespace tracefold
