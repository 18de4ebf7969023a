// Convolutions and pools against the reference interpreter.

#include "support/program_fixture.h"

#include <fmt/format.h>

namespace tracefold {
namespace {

using fmt::format;
using ConvolutionKernels = ProgramFixture;

TEST_P(ConvolutionKernels, DirectConvolution) {
  expect_runs_on("conv 7x7", R"(
    graph(%x: f32[2, 3, 29, 31]) {
      return conv(%x, random[24, 3, 7, 7], stride=[2, 2], pad_begin=[3, 3], pad_end=[3, 3])
    })");
  expect_runs_on("conv 2x3", R"(
    graph(%x: f32[2, 18, 9, 11]) {
      return conv(%x, random[70, 18, 2, 3], random[70], dilation=[3, 2], pad_begin=[0, 4], pad_end=[2, 1])
    })");
  expect_runs_on("conv 1x1",
                 "graph(%x: f32[2, 18, 9, 11]) { return conv(%x, random[5, 18, 1, 1], stride=[2, 3]) }");
  expect_runs_on("conv 1x5", "graph(%x: f32[6, 41]) { return conv(%x, random[9, 6, 5], batch_optional=true) }");
}

TEST_P(ConvolutionKernels, TapsThatReadOnlyPadding) {
  for (const int gap : {4, 9, 20}) {
    expect_runs_on("conv 3x3", format(R"(
      graph(%x: f32[2, 17, 9, 8]) {{
        return conv(%x, random[5, 17, 3, 3], random[5], dilation=[{0}, {0}], pad_begin=[{0}, {0}], pad_end=[{0}, {0}], exact=true)
      }})",
                                      gap));
  }
  expect_runs_on("conv 1x1",
                 "graph(%x: f32[1, 3, 1, 1]) { return conv(%x, random[5, 3, 1, 1], random[5], stride=[2, 2], "
                 "pad_begin=[1, 1], pad_end=[1, 1]), %x }");
  expect_runs_on("conv 9x9",
                 "graph(%x: f32[1, 13, 12, 11]) { return tanh(conv(%x, random[5, 13, 9, 9]{-0.1, 0.1}, stride=[1, "
                 "2], pad_begin=[4, 4], pad_end=[4, 4])) }");
}

TEST_P(ConvolutionKernels, InputsThatAreMostlyZero) {
  for (const auto& [kernel, layer] :
       {std::pair{"conv 1x1", "random[150, 70, 1, 1]"},
        {"conv 1x1", "random[150, 70, 1, 1], stride=[2, 2]"},
        {"conv 3x2", "random[150, 70, 3, 2], random[150], pad_begin=[1, 1], exact=true"},
        {"transposed conv 4x4", "random[70, 150, 4, 4], transposed=true, stride=[2, 2]"},
        {"grouped conv 2x2", "random[256, 35, 2, 2], groups=2"}}) {
    expect_runs_by(kernels::FastPath::SkipsZeros, kernel,
                   format("graph(%x: f32[2, 70, 9, 11]) {{ return conv(relu(sub(%x, 2.5)), {}) }}", layer));
  }
}

TEST_P(ConvolutionKernels, Groups) {
  expect_runs_on("grouped conv 3x3", R"(
    graph(%x: f32[2, 57, 13, 9]) {
      return relu(add(conv(%x, random[57, 19, 3, 3], random[57], groups=3, pad_begin=[1, 1], pad_end=[1, 1], exact=true), %x))
    })");
  expect_runs_on("grouped conv 1x1", "graph(%x: f32[2, 6, 30]) { return conv(%x, random[140, 3, 1], groups=2) }");
}

TEST_P(ConvolutionKernels, Volumes) {
  expect_runs_on(
      "conv 2x3x2",
      "graph(%x: f32[2, 3, 5, 6, 7]) { return relu(conv(%x, random[6, 3, 2, 3, 2], pad_begin=[1, 0, 1])) }");
  expect_runs_on("conv 3x3x3",
                 "graph(%x: f32[18, 5, 6, 7]) { return conv(%x, random[6, 18, 3, 3, 3], stride=[2, 1, 2], "
                 "pad_end=[1, 1, 1], batch_optional=true) }");
}

TEST_P(ConvolutionKernels, Transposed) {
  for (const char* window :
       {"stride=[2, 2], pad_begin=[1, 1], pad_end=[1, 1]", "stride=[5, 1], output_padding=[3, 0]",
        "stride=[2, 3], dilation=[2, 2], pad_begin=[3, 0], pad_end=[3, 0]", "stride=[1, 1]"}) {
    expect_runs_on("transposed conv 4x3", format(R"(
      graph(%x: f32[2, 8, 7, 19]) {{
        %y = conv(%x, random[8, 21, 4, 3], random[21], transposed=true, {0})
        return silu(add(conv(%x, random[8, 21, 4, 3], transposed=true, {0}), %y))
      }})",
                                                 window));
  }
  expect_runs_on("grouped transposed conv 2x2x2",
                 "graph(%x: f32[1, 6, 3, 4, 5]) { return conv(%x, random[6, 11, 2, 2, 2], random[22], "
                 "transposed=true, stride=[2, 2, 2], groups=2) }");
}

TEST_P(ConvolutionKernels, SmallGroups) {
  for (const char* weight : {"[36, 4, 3, 3], groups=9", "[72, 1, 3, 3], groups=36", "[12, 3, 3, 3], groups=12",
                             "[18, 2, 15, 5]{-0.1, 0.1}, groups=18"}) {
    expect_runs_on("grouped conv", format(R"(graph(%x: f32[2, 19, 3, 36]) {{
          return relu(conv(permute(%x, axes=[0, 3, 1, 2]), random{}, pad_begin=[1, 2])) }})",
                                          weight));
  }
  expect_runs_on("grouped transposed conv 2x3x2", R"(
    graph(%x: f32[1, 19, 3, 4, 5]) {
      return silu(conv(%x, random[19, 1, 2, 3, 2], random[19], transposed=true, stride=[2, 1, 2], groups=19))
    })");
}

TEST_P(ConvolutionKernels, GroupsWithFewInputsReadWholeLinesOfTaps) {
  for (const char* weight : {"[111, 2, 3, 5], groups=3, stride=[1, 2]", "[222, 1, 4, 3], groups=6"}) {
    for (const char* padding : {"", ", pad_begin=[1, 2], pad_end=[2, 1]"})
      expect_runs_by(kernels::FastPath::JoinsTaps, "grouped conv",
                     format("graph(%x: f32[2, 6, 9, 7]) {{ return relu(conv(%x, random{}{})) }}", weight, padding));
  }
}

TEST_P(ConvolutionKernels, DilatedTapsWithFewInputsAreGathered) {
  for (const auto& [kernel, sizes, arguments] : {
           std::tuple{"conv 1x5", "2, 1, 61", "random[67, 1, 5], dilation=[3], stride=[2]"},
           {"conv 3x4", "2, 3, 9, 17", "random[67, 3, 3, 4], dilation=[2, 4], pad_begin=[1, 5], pad_end=[2, 3]"},
           {"grouped conv", "3, 6, 5, 23", "random[201, 2, 2, 3], groups=3, dilation=[1, 2], stride=[2, 7]"},
           {"conv 2x1x3", "1, 2, 4, 6, 11", "random[70, 2, 2, 1, 3], dilation=[2, 1, 5], stride=[1, 2, 1]"},
       }) {
    expect_runs_by(kernels::FastPath::JoinsTaps, kernel,
                   format("graph(%x: f32[{}]) {{ return relu(conv(%x, {})) }}", sizes, arguments));
  }
}

TEST_P(ConvolutionKernels, ABatchOfTinyImagesGoesPixelByPixel) {
  for (const int inputs : {2, 19}) {
    expect_runs_by(kernels::FastPath::GoesByPixel, "conv 7x7",
                   format(R"(graph(%x: f32[13, {0}, 3, 4], %y: f32[13, 67, 3, 2]) {{
      return relu(add(conv(%x, random[67, {0}, 7, 7], random[67], stride=[1, 3], pad_begin=[3, 3], pad_end=[3, 3]), %y))
    }})",
                          inputs));
  }
}

TEST_P(ConvolutionKernels, AStridePassesOverLines) {
  expect_runs_by(kernels::FastPath::PassesOverLines, "conv 1x1x3", R"(graph(%x: f32[2, 19, 7, 8, 5]) {
    return conv(%x, random[67, 19, 1, 1, 3], stride=[3, 2, 3], pad_begin=[0, 0, 1], pad_end=[4, 1, 1]) })");
}

TEST_P(ConvolutionKernels, Winograd) {
  for (const auto& [kernel, input] :
       {std::pair{"winograd 4x4", "2, 67, 23, 31"}, {"winograd 2x2", "3, 67, 2, 50"}}) {
    expect_runs_on(kernel, format(R"(
      graph(%x: f32[{}]) {{
        %y = conv(%x, random[67, 67, 3, 3], random[67], pad_begin=[1, 1], pad_end=[1, 1])
        return relu(add(%y, %x)), silu(conv(%x, random[150, 67, 3, 3], pad_begin=[2, 0]))
      }})",
                                  input));
  }
}

TEST_P(ConvolutionKernels, WinogradForOtherWindows) {
  for (const auto& [kernel, input, layer] :
       {std::tuple{"winograd 1x4", "2, 67, 301", "random[67, 67, 7], dilation=[3], pad_begin=[9], pad_end=[9]"},
        {"winograd 4x4", "1, 67, 31, 33",
         "random[67, 67, 3, 3], dilation=[2, 2], pad_begin=[2, 2], pad_end=[2, 2]"},
        {"winograd 4x4", "1, 35, 23, 21", "random[35, 35, 5, 6], pad_begin=[2, 2], pad_end=[2, 3]"},
        {"winograd 4x4", "2, 35, 3, 12, 15", "random[35, 35, 3, 3, 3], pad_begin=[1, 1, 1], pad_end=[1, 1, 1]"}}) {
    expect_runs_on(kernel, format("graph(%x: f32[{}]) {{ return gelu(add(conv(%x, {}), %x)) }}", input, layer));
  }
}

TEST_P(ConvolutionKernels, WinogradWithAStrideOfTwo) {
  for (const auto& [kernel, input, layer] :
       {std::tuple{"winograd 1x4 strided", "2, 259, 303", "random[70, 259, 3], stride=[2], pad_begin=[1]"},
        {"winograd 4x4 strided", "1, 131, 47, 46", "random[70, 131, 3, 3], stride=[2, 2], pad_begin=[1, 1]"},
        {"winograd 2x2 strided", "3, 131, 5, 61", "random[70, 131, 3, 3], stride=[2, 2]"},
        {"winograd 1x4", "1, 131, 9, 40", "random[70, 131, 3, 3], stride=[2, 1]"},
        {"conv 3x3", "1, 131, 47, 46", "random[70, 131, 3, 3], stride=[2, 2], dilation=[2, 2]"}}) {
    expect_runs_on(kernel, format("graph(%x: f32[{}]) {{ return relu(conv(%x, {})) }}", input, layer));
  }
}

TEST_P(ConvolutionKernels, WinogradInGroups) {
  for (const auto& [kernel, input, layer] :
       {std::tuple{"winograd 4x4", "2, 105, 23, 24",
                   "random[105, 35, 3, 3], random[105], groups=3, pad_end=[2, 2]"},
        {"winograd 1x4", "1, 140, 200", "random[140, 70, 9], random[140], groups=2, pad_begin=[8]"}}) {
    expect_runs_on(kernel, format("graph(%x: f32[{}]) {{ return relu(add(conv(%x, {}), %x)) }}", input, layer));
  }
}

TEST_P(ConvolutionKernels, FewChannelsGetTheDirectMethod) {
  expect_runs_on("conv 3x3", R"(
    graph(%x: f32[1, 3, 64, 64]) {
      return mean(conv(%x, random[64, 3, 3, 3], pad_begin=[1, 1], pad_end=[1, 1]), axes=[2, 3])
    })");
}

TEST_P(ConvolutionKernels, Depthwise) {
  for (const int channels : {3, 37}) {
    for (const int taps : {2, 3, 5, 7}) {
      for (const int stride : {1, 2}) {
        expect_runs_on("depthwise", format(R"(
          graph(%x: f32[2, {0}, 9, 17]) {{
            return relu(conv(%x, random[{0}, 1, {1}, {1}], random[{0}], groups={0}, stride=[{2}, {2}],
                             pad_begin=[1, 2], pad_end=[3, 1]))
          }})",
                                           channels, taps, stride));
      }
    }
  }
  expect_runs_on("depthwise", R"(
    graph(%x: f32[1, 20, 9, 9]) {
      return add(silu(conv(%x, random[20, 1, 3, 3], groups=20, dilation=[2, 2], pad_begin=[2, 2], pad_end=[2, 2])), %x)
    })");
}

TEST_P(ConvolutionKernels, Pools) {
  for (const char* pool : {"max_pool", "avg_pool"}) {
    for (const char* window : {"kernel=[3, 3], stride=[2, 2], padding=[1, 1]", "kernel=[2, 2]",
                               "kernel=[3, 4], stride=[2, 3], padding=[1, 2], ceil_mode=true"}) {
      expect_runs_on("pool", format("graph(%x: f32[2, 21, 10, 13]) {{ return {}(%x, {}) }}", pool, window));
    }
  }
  expect_runs_on("pool",
                 "graph(%x: f32[2, 3, 9]) { return avg_pool(%x, kernel=[3], padding=[1], count_padding=false) }");
  expect_runs_on("global pool",
                 "graph(%x: f32[2, 3, 40, 31]) { return global_pool(conv(%x, random[37, 3, 1, 1])) }");
}

TEST_P(ConvolutionKernels, PoolsOfVolumes) {
  for (const char* pool : {"max_pool", "avg_pool"}) {
    for (const char* window :
         {"kernel=[2, 2, 2]", "kernel=[3, 2, 3], stride=[2, 1, 2], padding=[1, 1, 0], ceil_mode=true"})
      expect_runs_on("pool", format("graph(%x: f32[2, 21, 6, 5, 8]) {{ return {}(%x, {}) }}", pool, window));
  }
}

TEST_P(ConvolutionKernels, Bands) {
  expect_runs_on("conv 1x1 + depthwise 3x3 + conv 1x1", R"(
    graph(%x: f32[2, 11, 71, 83]) {
      %wide = clamp(conv(%x, random[70, 11, 1, 1]), max=6.0)
      %mixed = silu(conv(%wide, random[70, 1, 3, 3], groups=70, pad_begin=[1, 1], pad_end=[1, 1]))
      return add(conv(%mixed, random[11, 70, 1, 1]), %x)
    })");
  expect_runs_on("conv 3x3 + pool", R"(
    graph(%x: f32[1, 3, 151, 149]) {
      return max_pool(relu(conv(%x, random[70, 3, 3, 3], stride=[2, 2])), kernel=[3, 3], stride=[2, 2], ceil_mode=true)
    })");
}

TEST_P(ConvolutionKernels, Prologues) {
  expect_runs_only({"conv 1x1", "global pool"}, R"(
    graph(%x: f32[3, 21, 7, 9]) {
      %normal = relu(batch_norm(%x, random[21], random[21], random[21], random[21]{0.5, 2.0}))
      return conv(%normal, random[40, 21, 1, 1]), conv(mul(global_pool(%x), %x), random[8, 21, 1, 1])
    })");
}

TRACEFOLD_ON_EVERY_INSTRUCTION_SET(ConvolutionKernels);

}  // namespace
}  // namespace tracefold
