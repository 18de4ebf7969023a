// Each kernel against the reference interpreter, on sizes that leave partial vectors, tiles and panels.

#include "support/program_fixture.h"

#include <fmt/format.h>

namespace tracefold {
namespace {

using fmt::format;
using Kernels = ProgramFixture;

constexpr std::array kActivations{"relu",      "leaky_relu",  "sigmoid", "tanh", "mish",
                                  "hardswish", "hardsigmoid", "silu",    "gelu"};

TEST_P(Kernels, Gemm) {
  for (const int rows : {1, 5, 13, 401}) {
    for (const int columns : {1, 17, 48, 150}) {
      expect_runs_on("gemm", format(R"(
        graph(%x: f32[{0}, 37], %y: f32[{0}, {1}]) {{
          return relu(add(linear(%x, random[{1}, 37], random[{1}]), %y))
        }})",
                                    rows, columns));
    }
  }
  expect_runs_on("gemm", "graph(%x: f32[31, 1301]) { return gelu(linear(%x, random[70, 1301]{-0.1, 0.1})) }");
}

TEST_P(Kernels, Epilogues) {
  for (const char* activation : kActivations) {
    expect_runs_on("conv 1x1", format(R"(
      graph(%x: f32[2, 19, 5, 7]) {{
        return {0}(conv(%x, random[21, 19, 1, 1])), {0}(add({0}(conv(%x, random[19, 19, 1, 1])), %x))
      }})",
                                      activation));
  }
}

TEST_P(Kernels, DirectConvolution) {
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

TEST_P(Kernels, Winograd) {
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

TEST_P(Kernels, Depthwise) {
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

TEST_P(Kernels, Pools) {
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

TEST_P(Kernels, Bands) {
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

TEST_P(Kernels, Prologues) {
  expect_runs_on("conv 1x1", R"(
    graph(%x: f32[3, 21, 7, 9]) {
      %normal = relu(batch_norm(%x, random[21], random[21], random[21], random[21]{0.5, 2.0}))
      return conv(%normal, random[40, 21, 1, 1]), conv(mul(sigmoid(global_pool(%x)), %x), random[8, 21, 1, 1])
    })");
}

TEST_P(Kernels, Elementwise) {
  for (const char* activation : kActivations) {
    expect_runs_on("elementwise", format("graph(%x: f32[3, 7001]) {{ return {}(mul(%x, 15.0)) }}", activation));
  }
  expect_runs_on("elementwise", R"(
    graph(%x: f32[2, 5, 3, 19], %y: f32[5, 1, 19], %z: f32[2, 1, 3, 1]) {
      return gelu(sub(%x, %y), tanh=true), mul(%z, %y), div(%x, sigmoid(%z)), prelu(%x, random[5])
    })");
}

TEST_P(Kernels, Copies) {
  expect_runs_on("copy", R"(
    graph(%x: f32[2, 38, 5, 7]) {
      %y = conv(%x, random[38, 38, 1, 1])
      %shuffled = reshape(transpose(reshape(%y, 2, 2, 19, 5, 7), first=1, second=2), 2, 38, 5, 7)
      return concat(%shuffled, %x, %y, axis=1), concat(%y, %x, axis=3), permute(%y, axes=[3, 0, 2, 1])
    })");
}

TEST_P(Kernels, RowsOfOneElementBeforeAConcat) {
  expect_runs_on("gemm", R"(graph(%x: f32[2, 4, 1]) {
    %y = conv(%x, random[4, 4, 1])
    return concat(linear(%y, random[1, 1], random[1]), softmax(%y), %y, axis=1) })");
}

TEST_P(Kernels, RowReductions) {
  for (const int width : {1, 7, 67, 1001}) {
    expect_runs_on("softmax", format("graph(%x: f32[3, 5, {}]) {{ return softmax(mul(%x, 20.0)) }}", width));
    expect_runs_on("layer norm", format(R"(
      graph(%x: f32[7, {0}]) {{ return layer_norm(add(%x, 3.0), random[{0}], random[{0}], shape=[{0}]) }})",
                                        width));
  }
}

TEST_P(Kernels, LayerNormTakesTheAddBeforeIt) {
  expect_runs_on("add + layer norm", R"(
    graph(%x: f32[2, 7, 67], %y: f32[2, 7, 67]) { return layer_norm(add(%x, %y), random[67], random[67], shape=[67]) })");
}

TEST_P(Kernels, GroupNorm) {
  for (const auto& [channels, groups] : {std::pair{6, 1}, {21, 7}, {80, 16}}) {
    expect_runs_on("group norm", format(R"(
      graph(%x: f32[2, {0}, 23, 11]) {{
        return aten::group_norm(add(%x, 3.0), {1}, random[{0}], random[{0}])
      }})",
                                        channels, groups));
  }
  expect_runs_on("group norm", R"(
    graph(%x: f32[3, 8, 5]) {
      %y, %mean, %spread = aten::native_group_norm(%x, none, none, 3, 8, 5, 2, 0.1)
      return %y
    })");
}

TEST_P(Kernels, Matmul) {
  for (const char* right : {"%b", "transpose(%b, first=1)"})
    expect_runs_on("matmul",
                   format("graph(%a: f32[3, 2, 87], %b: f32[3, 87, 87]) {{ return matmul(%a, {}) }}", right));
  expect_runs_on("matmul", "graph(%a: f32[2, 1, 13, 37], %b: f32[3, 37, 70]) { return matmul(%a, %b) }");
  expect_runs_on("matmul", R"(
    graph(%a: f32[530, 401], %b: f32[5, 530]) { return matmul(transpose(%a, second=1), transpose(%b, second=1)) })");
}

TEST_P(Kernels, Attention) {
  for (const char* result : {"attention(%q, %k, %v, %mask)", "attention(%q, %k, %v, aten::gt.Scalar(%mask, 0))",
                             "attention(%q, %k, %v, causal=true, scale=0.3)",
                             "matmul(softmax(add(mul(matmul(%q, transpose(%k, first=-2)), 0.2), %mask)), %v)"}) {
    expect_runs_on("attention", format(R"(
      graph(%q: f32[2, 3, 53, 19], %k: f32[2, 3, 70, 19], %v: f32[2, 3, 70, 19], %mask: f32[2, 1, 1, 70]) {{
        return {}
      }})",
                                       result));
  }
}

TEST_P(Kernels, AttentionForFewQueriesOrSharedKeys) {
  for (const int queries : {1, 3, 9}) {
    expect_runs_on("attention", format(R"(
      graph(%q: f32[2, 6, {}, 83], %k: f32[2, 2, 37, 83], %v: f32[2, 3, 37, 83], %mask: f32[2, 1, 1, 37]) {{
        return aten::scaled_dot_product_attention(%q, %k, %v, %mask, 0.0, false, 0.05, true)
      }})",
                                       queries));
  }
}

TEST_P(Kernels, OneDnnTakesTheOtherConvolutions) {
  expect_runs_on("oneDNN",
                 "graph(%x: f32[2, 8, 7, 9]) { return relu(conv(%x, random[6, 4, 3, 3], random[6], groups=2)) }");
  expect_runs_on("oneDNN", "graph(%x: f32[2, 3, 5, 6, 7]) { return relu(conv(%x, random[6, 3, 2, 3, 2])) }");
  expect_runs_on("oneDNN", R"(
    graph(%x: f32[2, 8, 7, 9]) {
      return conv(%x, random[8, 6, 4, 4], transposed=true, stride=[2, 2], pad_begin=[1, 1], pad_end=[1, 1])
    })");
}

TRACEFOLD_ON_EVERY_INSTRUCTION_SET(Kernels);

}  // namespace
}  // namespace tracefold
