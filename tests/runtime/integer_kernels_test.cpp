// Each 8-bit kernel against the simulation on ATen, on sizes that leave partial vectors, tiles and panels.

#include <tracefold/runtime/kernels/cells.h>

#include "support/program_fixture.h"

#include <fmt/format.h>

namespace tracefold {
namespace {

using fmt::format;
using IntegerKernels = ProgramFixture;

// A layer between two others, so that it both reads and writes bytes.
std::string between_layers(int inputs, std::string_view middle, int outputs) {
  return format(R"(
    graph(%input: f32[2, 5, 9, 17]) {{
      %x = conv(%input, random[{}, 5, 1, 1], random[{}])
      return conv({}, random[3, {}, 1, 1])
    }})",
                inputs, inputs, middle, outputs);
}

TEST_P(IntegerKernels, Gemm) {
  for (const int rows : {1, 7, 401}) {
    for (const int columns : {17, 48, 150}) {
      expect_runs_in_int8("int8 gemm", format(R"(
        graph(%x: f32[{0}, 37]) {{ return linear(relu(linear(%x, random[{1}, 37], random[{1}])), random[9, {1}]) }})",
                                              rows, columns));
    }
  }
}

TEST_P(IntegerKernels, GemmWithScalesFoundAtRunTime) {
  expect_runs_in_int8("quantize rows", R"(
    graph(%x: f32[2, 13, 70]) { return add(linear(gelu(linear(%x, random[131, 70], random[131])), random[70, 131]), %x) })");
}

TEST_P(IntegerKernels, ProductsDoNotSaturate) {
  expect_runs_in_int8("int8 gemm",
                      "graph(%x: f32[5, 64]) { return linear(sigmoid(add(%x, 9.0)), random[20, 64]{0.9, 1.0}) }");
  expect_runs_in_int8("int8 grouped conv 1x1", R"(
    graph(%x: f32[1, 32, 4, 4]) { return conv(sigmoid(add(%x, 9.0)), random[32, 16, 1, 1]{0.9, 1.0}, groups=2) })");
}

// A few large weights among small ones, as training leaves them, let the kernel join pairs.
TEST_P(IntegerKernels, JoinedPairsDoNotSaturate) {
  for (const auto& [kernel, graph] :
       {std::pair{"int8 gemm",
                  "(%x: f32[5, 68]) { return linear(sigmoid(add(%x, 9.0)), pow(random[20, 68]{0.0, 1.0}, "
                  "exponent=9.0)) }"},
        {"int8 gemm",
         "(%x: f32[5, 68]) { return linear(sigmoid(add(%x, 9.0)), pow(random[20, 68], exponent=5.0)) }"},
        {"int8 conv 3x3",
         "(%x: f32[1, 3, 9, 9]) { return conv(sigmoid(add(%x, 9.0)), pow(random[20, 3, 3, 3]{0.0, 1.0}, "
         "exponent=9.0)) }"}}) {
    const auto run = [&] { expect_runs_in_int8(kernel, std::string("graph") + graph); };
    EXPECT_NE(takes(kernels::FastPath::JoinsPairs, run), kernels::cpu().sums_exactly) << graph;
  }
}

TEST_P(IntegerKernels, Convolutions) {
  expect_runs_in_int8(
      "int8 conv 3x3",
      between_layers(3, "relu(conv(%x, random[70, 3, 3, 3], stride=[2, 1], pad_begin=[1, 2]))", 70));
  expect_runs_in_int8(
      "int8 conv 2x3",
      between_layers(18, "silu(conv(%x, random[21, 18, 2, 3], dilation=[3, 2], pad_end=[2, 1]))", 21));
  expect_runs_in_int8("int8 conv 1x1", between_layers(19, "relu(add(conv(%x, random[19, 19, 1, 1]), %x))", 19));
  expect_runs_in_int8("int8 conv 1x1",
                      between_layers(19, "tanh(add(relu(conv(%x, random[19, 19, 1, 1]{-0.2, 0.2})), %x))", 19));
}

TEST_P(IntegerKernels, WinogradWithoutVnni) {
  const std::string kernel = kernels::cpu().sums_exactly ? "int8 conv 3x3" : "int8 conv 3x3 winograd";
  expect_runs_in_int8(
      kernel,
      between_layers(
          61, "relu(add(conv(%x, random[61, 61, 3, 3]{-0.1, 0.1}, pad_begin=[1, 1], pad_end=[1, 1]), %x))", 61));
  expect_runs_in_int8(
      kernel,
      "graph(%x: f32[1, 70, 20, 41]) { return conv(%x, random[125, 70, 3, 3], random[125], pad_end=[0, 1]) }");
  constexpr std::string_view kLargeSums =
      "graph(%x: f32[1, {0}, 22, 22]) {{ return conv(sigmoid(add(%x, 9.0)), random[64, {0}, 3, 3]{{-1.0, -0.99}}) "
      "}}";
  expect_runs_in_int8(kernel, format(kLargeSums, 114));  // The largest that it takes.
  expect_runs_in_int8("int8 conv 3x3", format(kLargeSums, 120));
}

TEST_P(IntegerKernels, Depthwise) {
  for (const int channels : {3, 300}) {
    for (const int taps : {2, 3, 5}) {
      for (const int stride : {1, 2}) {
        const std::string conv = format(
            "conv(%x, random[{0}, 1, {1}, {1}], random[{0}], groups={0}, stride=[{2}, {2}], pad_begin=[1, 2], "
            "pad_end=[3, 1])",
            channels, taps, stride);
        expect_runs_in_int8("int8 depthwise *", between_layers(channels, conv, channels));
      }
    }
  }
}

// A tap of many channels is a segment of its own, and may lie outside the image.
TEST_P(IntegerKernels, WindowsOverTheBorder) {
  expect_runs_in_int8(
      "int8 conv 3x3",
      between_layers(51, "conv(%x, random[19, 51, 3, 3], stride=[2, 2], pad_begin=[1, 4], pad_end=[2, 1])", 19));
  expect_runs_in_int8("int8 conv 9x9",
                      between_layers(50, "conv(%x, random[9, 50, 9, 9], pad_begin=[4, 4], pad_end=[4, 4])", 9));
}

TEST_P(IntegerKernels, GroupedConvolutions) {
  for (const auto& [groups, inputs, outputs] :
       {std::tuple{2, 4, 12}, {2, 19, 21}, {12, 2, 2}, {6, 1, 3}, {17, 3, 1}}) {
    const std::string conv =
        format("relu(conv(%x, random[{0}, {1}, 3, 3], random[{0}], groups={2}, pad_begin=[1, 1]))",
               groups * outputs, inputs, groups);
    expect_runs_in_int8("int8 grouped conv 3x3", between_layers(groups * inputs, conv, groups * outputs));
  }
}

TEST_P(IntegerKernels, GroupsThatMergeIntoOneJoinTheirTaps) {
  const std::string graph = between_layers(4, "conv(%x, random[4, 2, 3, 3], groups=2, pad_begin=[1, 1])", 4);
  EXPECT_TRUE(takes(kernels::FastPath::JoinsTaps, [&] { expect_runs_in_int8("int8 grouped conv 3x3", graph); }));
}

// Each phase meets other taps, and a window that is smaller than the stride leaves some with none.
TEST_P(IntegerKernels, TransposedConvolutions) {
  for (const auto& [taps, stride, groups] : {std::tuple{4, 2, 1}, {3, 2, 2}, {2, 3, 8}, {3, 1, 1}}) {
    const std::string conv = format(
        "silu(conv(%x, random[16, {0}, {1}, {1}], random[24], transposed=true, groups={3}, stride=[{2}, {2}], "
        "pad_begin=[1, 0], pad_end=[1, 0]))",
        24 / groups, taps, stride, groups);
    expect_runs_in_int8("int8 ?(grouped )transposed conv *", between_layers(16, conv, 24));
  }
  expect_runs_in_int8("int8 transposed conv 2x2", R"(
    graph(%x: f32[2, 5, 3, 4], %y: f32[2, 7, 6, 8]) { return relu(add(conv(%x, random[5, 7, 2, 2], transposed=true, stride=[2, 2]), %y)) })",
                      /*may_use_floats=*/true);
}

TEST_P(IntegerKernels, Volumes) {
  for (const auto& [channels, depth] : {std::pair{1, 1}, {50, 5}}) {
    expect_runs_in_int8("int8 conv 3x3x3", format(R"(
      graph(%x: f32[2, {0}, {1}, 9, 4]) {{ return conv(%x, random[20, {0}, 3, 3, 3], pad_begin=[1, 1, 1], pad_end=[1, 1, 1]) }})",
                                                  channels, depth));
  }
}

TEST_P(IntegerKernels, Pools) {
  expect_runs_in_int8(
      "int8 pool",
      between_layers(70, "max_pool(%x, kernel=[3, 3], stride=[2, 2], padding=[1, 1], ceil_mode=true)", 70));
  expect_runs_in_int8("int8 pool", between_layers(21, "avg_pool(%x, kernel=[3, 2], padding=[1, 1])", 21));
  expect_runs_in_int8("int8 global pool", between_layers(21, "global_pool(relu(%x))", 21));
}

TEST_P(IntegerKernels, ElementwiseAndMovement) {
  expect_runs_in_int8("int8 elementwise",
                      between_layers(21, "add(mul(%x, sigmoid(global_pool(%x))), hardswish(%x))", 21));
  expect_runs_in_int8(
      "int8 conv 1x1",
      between_layers(6, "concat(%x, conv(%x, random[7, 6, 1, 1]), slice(%x, axis=1, end=2), axis=1)", 15));
  expect_runs_in_int8(
      "copy",
      between_layers(6, "reshape(transpose(reshape(%x, 2, 2, 3, 9, 17), first=1, second=2), 2, 6, 9, 17)", 6));
}

TRACEFOLD_ON_EVERY_INSTRUCTION_SET(IntegerKernels);

}  // namespace
}  // namespace tracefold
