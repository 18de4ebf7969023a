// The ops that copy, pick or blend elements, against the reference interpreter.

#include "support/program_fixture.h"

#include <fmt/format.h>

namespace tracefold {
namespace {

using fmt::format;
using MovementKernels = ProgramFixture;

TEST_P(MovementKernels, Copies) {
  expect_runs_on("copy", R"(
    graph(%x: f32[2, 38, 5, 7]) {
      %y = conv(%x, random[38, 38, 1, 1])
      %shuffled = reshape(transpose(reshape(%y, 2, 2, 19, 5, 7), first=1, second=2), 2, 38, 5, 7)
      return concat(%shuffled, %x, %y, axis=1), concat(%y, %x, axis=3), permute(%y, axes=[3, 0, 2, 1])
    })");
}

TEST_P(MovementKernels, ThreadsStartInTheMiddleOfSmallPieces) {
  expect_runs_on("copy", R"(graph(%x: f32[7, 11, 13, 10, 19]) {
    return concat(permute(%x, axes=[2, 1, 0, 3, 4]), permute(%x, axes=[2, 1, 0, 3, 4]), axis=4) })");
}

TEST_P(MovementKernels, RowsOfOneElementBeforeAConcat) {
  expect_runs_on("gemm", R"(graph(%x: f32[2, 4, 1]) {
    %y = conv(%x, random[4, 4, 1])
    return concat(linear(%y, random[1, 1], random[1]), softmax(%y), %y, axis=1) })");
}

// As an input lies, and as a convolution's result does.
constexpr std::array kLayouts{"%x", "conv(%x, random[36, 36, 1, 1])"};

TEST_P(MovementKernels, PadsAndReorderings) {
  for (const char* op :
       {"pad(%y, amounts=[2, -1, 0, 3, 1, 1], value=0.5)", R"(aten::pad(%y, [2, 5, 3, 0], "reflect"))",
        R"(aten::pad(%y, [1, 2, 0, 3], "circular"))", "aten::replication_pad2d(%y, [9, 1, 2, 2])",
        "aten::reflection_pad3d(%y, [1, 1, 1, 1, 2, 0])", "flip(%y, axes=[0, 2])",
        "aten::roll(%y, [-3, 13], [2, 3])", "aten::pixel_shuffle(%y, 2)", "aten::pixel_shuffle(%y, 3)",
        "aten::pixel_unshuffle(%y, 2)", "aten::stack(list(%y, %x, %y), 2)"}) {
    for (const char* layout : kLayouts)
      expect_runs_on("copy", format("graph(%x: f32[2, 36, 6, 8]) {{ %y = identity({})  return {} }}", layout, op));
  }
}

TEST_P(MovementKernels, Resize) {
  for (const char* target :
       {"[13, 5], false, none", "[9, 19], true, none", "none, false, [2.0, 1.7]", "[1, 8], true, none"}) {
    for (const char* layout : kLayouts) {
      expect_runs_on("resize",
                     format("graph(%x: f32[2, 36, 6, 8]) {{ return tanh(aten::upsample_bilinear2d.vec({0}, {1})), "
                            "aten::upsample_bilinear2d.vec({0}, {1}) }}",
                            layout, target));
    }
  }
  expect_runs_on("resize", "graph(%x: f32[2, 3, 7]) { return aten::upsample_linear1d(%x, [20], false, 3.0) }");
  expect_runs_on("resize",
                 "graph(%x: f32[1, 3, 2, 3, 4]) { return aten::upsample_trilinear3d(%x, [3, 6, 9], false) }");
  expect_runs_on(
      "copy", format("graph(%x: f32[2, 36, 6, 8]) {{ return aten::upsample_nearest2d.vec({}, none, [2.0, 4.0]) }}",
                     kLayouts[1]));
}

TEST_P(MovementKernels, Lookups) {
  expect_runs_on("embedding",
                 "graph(%table: f32[9, 37]) { return aten::embedding(%table, slice(i64[2, 3]{8, 0, 1, 3, 3, 2}, "
                 "axis=1, start=1)) }");
  expect_runs_on("embedding",
                 "graph(%table: f32[9, 37]) { return aten::index_select(%table, 0, i64[3]{8, 0, 8}) }");
  for (const int mode : {0, 1}) {
    expect_runs_on("embedding bag", format(R"(
      graph(%table: f32[9, 37]) {{
        %sums, %a, %b, %c = aten::embedding_bag(%table, i64[5]{{8, 0, 1, 3, 3}}, i64[4]{{0, 2, 2, 5}}, false, {})
        return %sums
      }})",
                                           mode));
  }
}

TEST_P(MovementKernels, Selection) {
  expect_runs_on("select", R"(
    graph(%x: f32[2, 5, 37], %y: f32[5, 1], %z: f32[37, 5]) {
      %flags = transpose(aten::gt.Scalar(%z, 0), second=1)
      return aten::where.self(%flags, %x, %y), aten::masked_fill.Scalar(%x, aten::lt.Scalar(%y, 0), -inf), aten::where.ScalarSelf(%flags, 2, %x)
    })");
}

TEST_P(MovementKernels, MaskedMeanOfUnitLengthLeavesNothingToAten) {
  for (const char* dtype : {"i64", "i32", "bool"}) {
    const std::vector<std::string> kernels = expect_runs_on("cast", format(R"(
      graph(%x: f32[3, 7, 19], %mask: {}[7, 3]) {{
        %sum = sum(mul(%x, cast(unsqueeze(transpose(%mask, second=1), axis=-1), dtype=f32)), axes=[1])
        %length = clamp(aten::linalg_vector_norm(%sum, 2, [1], true), min=1e-12)
        return div(%sum, aten::expand_as(%length, %sum))
      }})",
                                                                           dtype));
    for (const std::string& kernel : kernels) EXPECT_FALSE(kernel.starts_with("aten")) << kernel;
  }
}

TRACEFOLD_ON_EVERY_INSTRUCTION_SET(MovementKernels);

}  // namespace
}  // namespace tracefold
