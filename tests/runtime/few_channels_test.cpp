// Products with too few channels or columns to fill a vector, and the groups of a mixture of experts.
#include <tracefold/core/text/text.h>
#include <tracefold/runtime/context.h>
#include <tracefold/runtime/convolution/choice.h>

#include "support/expect.h"
#include "support/program_fixture.h"
#include "support/tensors.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/tensor.h>
#include <fmt/format.h>

namespace tracefold {
namespace {

using runtime::ConvolutionMethod;
using runtime::prefer_method;
using FewChannels = ProgramFixture;
TRACEFOLD_ON_EVERY_INSTRUCTION_SET(FewChannels);

TEST_P(FewChannels, ConvolutionsRunAlongTheirLines) {
  prefer_method(ConvolutionMethod::Planar);
  for (const auto& [sizes, arguments] : {
           std::pair{"2, 3, 1301", "random[3, 3, 31], random[3], stride=[2], pad_begin=[15], pad_end=[9]"},
           {"2, 3, 9001", "random[1, 3, 9], stride=[7], pad_begin=[3], pad_end=[3]"},
           {"2, 9, 12001", "random[9, 1, 1], transposed=true"},
           {"2, 2, 17, 133",
            "random[2, 2, 3, 5], random[2], transposed=true, dilation=[2, 3], pad_begin=[1, 2], pad_end=[1, 2]"},
           {"3, 4, 29, 389", "random[2, 2, 3, 7], groups=2, stride=[2, 3], dilation=[1, 2]"},
           {"2, 1, 6, 5, 127", "random[2, 1, 3, 2, 9], random[2], stride=[2, 1, 1], pad_begin=[1, 1, 1]"},
       }) {
    expect_runs_on("planar conv",
                   fmt::format("graph(%x: f32[{}]) {{ return gelu(conv(%x, {})) }}", sizes, arguments));
  }
  expect_runs_on("planar conv", R"(graph(%x: f32[2, 2, 3001]) {
    return relu(add(tanh(conv(%x, random[2, 2, 9], pad_begin=[4], pad_end=[4])), %x)) })");
}

TEST_P(FewChannels, LargeMapsGoInBlocks) {
  prefer_method(ConvolutionMethod::Planar);
  for (const auto& [sizes, arguments] : {
           std::pair{"2, 19, 3001", "random[1, 19, 3], random[1]"},
           {"1, 2, 3, 40001", "random[2, 2, 1, 5], stride=[2, 3], pad_begin=[1, 4], pad_end=[2, 0]"},
           {"1, 3, 301, 403", "random[2, 3, 3, 3], random[2], stride=[2, 2], pad_begin=[1, 1], pad_end=[40, 1]"},
           {"2, 2, 48, 95, 48", "random[5, 2, 5, 2, 5], stride=[5, 3, 5], pad_begin=[2, 1, 2], pad_end=[2, 2, 2]"},
           {"1, 1, 45, 61", "random[11, 1, 17, 15], pad_begin=[8, 7], pad_end=[8, 7]"},
           {"1, 2, 41, 37, 67", "random[1, 2, 1, 3, 3], stride=[3, 1, 1], pad_begin=[2, 1, 1], pad_end=[0, 1, 1]"},
       }) {
    expect_runs_on("planar conv",
                   fmt::format("graph(%x: f32[{}]) {{ return tanh(conv(%x, {})) }}", sizes, arguments));
  }
}

TEST_P(FewChannels, ATileTakesSeveralNarrowLines) {
  prefer_method(ConvolutionMethod::Planar);
  for (const int width : {3, 19}) {
    expect_runs_on("planar conv", fmt::format(R"(graph(%x: f32[3, 1, 9, 61, {}]) {{
      return add(conv(%x, random[1, 1, 3, 5, 3], pad_begin=[1, 2, 1], pad_end=[1, 2, 1]), %x) }})",
                                              width));
  }
}

TEST_P(FewChannels, GroupsWithoutAWindowMultiplyTheirPlanesInPlace) {
  prefer_method(ConvolutionMethod::Planar);
  EXPECT_EQ(
      std::ranges::count(expect_runs_on("planar conv", R"(graph(%x: f32[2, 57, 37, 41], %y: f32[2, 6, 37, 41]) {
    return relu(add(conv(%x, random[6, 19, 1, 1], random[6], groups=3, dilation=[4, 4]), %y)) })"),
                         "copy"),
      0);
}

TEST_P(FewChannels, TheDilationOfOneTapStillAllowsOutputPadding) {
  for (const auto& [method, kernel] : {std::pair{ConvolutionMethod::ChannelsLast, "transposed conv"},
                                       {ConvolutionMethod::Planar, "planar conv"}}) {
    prefer_method(method);
    expect_runs_on(kernel, R"(graph(%x: f32[2, 19, 5]) {
      return conv(%x, random[19, 7, 1], random[7], transposed=true, dilation=[4], output_padding=[3]) })");
  }
}

TEST_P(FewChannels, TheCostsChooseTheMethod) {
  prefer_method(std::nullopt);
  for (const auto& [kernel, sizes, arguments] : {
           std::tuple{"planar conv", "2, 3, 61, 259",
                      "random[3, 1, 3, 3], groups=3, pad_begin=[1, 1], pad_end=[1, 1]"},
           {"planar conv", "2, 32, 4001", "random[32, 1, 2], groups=32, stride=[2]"},
           {"transposed conv by overlap-add", "2, 6, 3, 4",
            "random[6, 3, 15, 14], dilation=[4, 3], transposed=true"},
           {"conv 2x2", "1, 64, 9, 9", "random[64, 64, 2, 2], stride=[2, 2]"},
           {"grouped transposed conv", "2, 128, 8", "random[128, 1, 31], groups=128, transposed=true"},
       })
    expect_runs_on(kernel, fmt::format("graph(%x: f32[{}]) {{ return conv(%x, {}) }}", sizes, arguments));
}

TEST_P(FewChannels, ALargeWindowOverASmallInputIsOverlappedAndAdded) {
  prefer_method(ConvolutionMethod::OverlapAdd);
  for (const char* arguments :
       {"random[6, 1, 13, 15], groups=2, dilation=[4, 3]",
        "random[6, 3, 15, 14], random[3], stride=[2, 1], dilation=[3, 4], pad_begin=[5, 2], "
        "pad_end=[5, 2], output_padding=[1, 3]"}) {
    expect_runs_on(
        "transposed conv by overlap-add",
        fmt::format("graph(%x: f32[2, 6, 3, 4]) {{ return tanh(conv(%x, {}, transposed=true)) }}", arguments));
    expect_runs_on("transposed conv by overlap-add", fmt::format(R"(graph(%x: f32[2, 3, 4, 6]) {{
      return softmax(conv(permute(%x, axes=[0, 3, 1, 2]), {}, transposed=true), axis=1) }})",
                                                                 arguments));
  }
  expect_runs_on("transposed conv by overlap-add", R"(graph(%x: f32[2, 134, 25, 23]) {
    return conv(%x, random[134, 1, 3, 3], random[2], groups=2, dilation=[9, 9], transposed=true) })");
  expect_runs_on("transposed conv by overlap-add", R"(graph(%x: f32[3, 4, 9], %y: f32[3, 2, 308]) {
    return relu(add(conv(%x, random[4, 2, 300], random[2], transposed=true), %y)) })");
}

TEST_P(FewChannels, MatricesWithFewRowsTermsOrColumns) {
  for (const auto& [rows, depth, columns] : std::vector<std::array<int, 3>>{{401, 19, 1},
                                                                            {401, 19, 2},
                                                                            {401, 19, 3},
                                                                            {5, 1, 1},
                                                                            {9, 2, 3},
                                                                            {41, 3, 83},
                                                                            {7, 83, 41},
                                                                            {19, 531, 83},
                                                                            {31, 301, 403}}) {
    expect_runs_on(
        "matmul", fmt::format("graph(%a: f32[3, {0}, {1}], %b: f32[3, {1}, {2}]) {{ return matmul(%a, %b) }}", rows,
                              depth, columns));
    expect_runs_on("matmul", fmt::format(R"(graph(%a: f32[3, {0}, {1}], %b: f32[{2}, {1}]) {{
      return matmul(%a, transpose(%b, first=0, second=1)) }})",
                                         rows, depth, columns));
  }
}

TEST_P(FewChannels, ALayerWithFewOutputsIsPackedWithoutPadding) {
  for (const int outputs : {1, 3}) {
    const std::string graph = fmt::format(
        "graph(%x: f32[401, 80]) {{ return sigmoid(linear(%x, random[{0}, 80], random[{0}])) }}", outputs);
    expect_runs_on("gemm", graph);
    EXPECT_EQ(runtime::Context(parse(graph), {}).weights().packed_bytes(), sizeof(float) * outputs * 80);
  }
}

using Experts = ProgramFixture;
TRACEFOLD_ON_EVERY_INSTRUCTION_SET(Experts);

TEST_P(Experts, EachGroupMeetsItsOwnWeights) {
  const c10::OperatorHandle reference = c10::Dispatcher::singleton().findSchemaOrThrow("aten::_grouped_mm", "");
  if (!reference.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU))
    GTEST_SKIP() << "this PyTorch has no grouped product on the CPU to compare with";
  for (const int outputs : {128, 37}) {
    const std::string graph = fmt::format(R"(graph(%x: f32[420, 50]) {{
      return grouped_linear(%x, random[{}, 50], cast(i64[4]{{1, 1, 400, 417}}, dtype=i32), groups=4) }})",
                                          4 * outputs);
    expect_runs_on("grouped gemm", graph);
    expect_runs_with_weights(WeightFormat::Int4, "grouped gemm", graph);
    expect_runs_rounded(Precision::Tf32, "grouped gemm", graph);
  }
}

TEST_P(Experts, OffsetsOutsideTheRowsAreAnError) {
  const runtime::Context program(
      parse("graph(%x: f32[5, 8], %ends: i32[2]) { return grouped_linear(%x, random[16, 8], %ends, groups=2) }"),
      {});
  for (const std::vector<int>& ends : {std::vector{3, 2}, {-1, 2}, {2, 6}})
    expect_error([&] { program.run({noise({5, 8}, 0), at::tensor(ends)}); }, "offsets of a grouped product");
}

}  // namespace
}  // namespace tracefold
