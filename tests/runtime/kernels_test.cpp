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

TEST_P(Kernels, StepsThatAreLongEnoughToGoInPieces) {
  for (const auto& [kernel, graph] :
       {std::pair{"gemm", "(%x: f32[431, 300]) { return gelu(linear(relu(%x), random[1100, 300]{-0.1, 0.1})) }"},
        {"conv 1x1",
         "(%x: f32[2, 200, 31, 29]) { return conv(relu(mul(%x, random[200, 1, 1])), random[140, 200, 1, 1]) }"},
        {"conv 2x2", "(%x: f32[1, 70, 41, 39]) { return conv(%x, random[300, 70, 2, 2], pad_begin=[1, 1]) }"},
        {"winograd", "(%x: f32[4, 64, 61, 59]) { return conv(%x, random[64, 64, 3, 3], pad_begin=[1, 1]) }"},
        {"attention", "(%x: f32[1, 5, 403, 19]) { return attention(%x, %x, %x, causal=true) }"}})
    EXPECT_TRUE(takes(kernels::FastPath::SharesPieces, [&] {
      expect_runs_on(kernel, std::string("graph") + graph);
    })) << graph;
}

TEST_P(Kernels, Epilogues) {
  for (const char* activation : kActivations) {
    expect_runs_only({"conv 1x1"}, format(R"(
      graph(%x: f32[2, 19, 5, 7]) {{
        return {0}(conv(%x, random[21, 19, 1, 1])), {0}(add({0}(conv(%x, random[19, 19, 1, 1])), %x))
      }})",
                                          activation));
  }
}

TEST_P(Kernels, Elementwise) {
  for (const char* activation : kActivations) {
    expect_runs_on("elementwise", format("graph(%x: f32[3, 7001]) {{ return {}(mul(%x, 15.0)) }}", activation));
  }
  expect_runs_on("elementwise", R"(
    graph(%x: f32[2, 5, 3, 19], %y: f32[5, 1, 19], %z: f32[2, 1, 3, 1]) {
      return gelu(sub(%x, %y), tanh=true), mul(%z, %y), div(%x, sigmoid(%z)), prelu(%x, random[5])
    })");
  for (const char* formula : {"min(%x, %y)", "max(%y, %x)", "pow(%x)", "aten::abs(%x)", "sqrt(%x)", "rsqrt(%x)"})
    expect_runs_on("elementwise", format("graph(%x: f32[3, 37], %y: f32[37]) {{ return {} }}", formula));
}

TEST_P(Kernels, RowReductions) {
  for (const int width : {1, 7, 67, 1001}) {
    expect_runs_on("softmax", format("graph(%x: f32[3, 5, {}]) {{ return softmax(mul(%x, 20.0)) }}", width));
    expect_runs_on("layer norm", format(R"(
      graph(%x: f32[7, {0}]) {{ return layer_norm(add(%x, 3.0), random[{0}], random[{0}], shape=[{0}]) }})",
                                        width));
  }
}

TEST_P(Kernels, OtherRowOps) {
  for (const int width : {1, 7, 67, 1001}) {
    expect_runs_on("log softmax",
                   format("graph(%x: f32[3, {}, 5]) {{ return aten::log_softmax.int(mul(%x, 20.0), 1) }}", width));
    expect_runs_on("softmax", format("graph(%x: f32[{}, 3, 5]) {{ return softmax(%x, axis=0) }}", width));
    expect_runs_on("rms norm", format("graph(%x: f32[7, {0}]) {{ return aten::rms_norm(%x, [{0}], random[{0}]), "
                                      "aten::rms_norm(%x, [{0}], none, 0.1) }}",
                                      width));
  }
}

TEST_P(Kernels, Reductions) {
  for (const char* axes : {"[]", "[0]", "[-1]", "[1, 2]", "[3, 1]"}) {
    for (const char* x : {"%x", "permute(%x, axes=[2, 0, 3, 1])", "slice(%x, axis=-1, step=2)"}) {
      expect_runs_on("reduce", format(R"(
        graph(%x: f32[3, 37, 5, 70]) {{
          return sum(add({0}, 1.0), axes={1}), mean(add({0}, 1.0), axes={1}, keep_axes=true), reduce_max({0}, axes={1}), reduce_min({0}, axes={1}),
                 aten::linalg_vector_norm({0}, 2, {1})
        }})",
                                      x, axes));
    }
  }
}

TEST_P(Kernels, InstanceNormTakesItsActivation) {
  for (const char* activation : {"leaky_relu", "silu"}) {
    expect_runs_only({"group norm", "group moments"}, format(R"(
      graph(%x: f32[2, 21, 5, 23, 11]) {{
        return {}(aten::instance_norm(%x, random[21], none, none, none, true, 0.1, 0.001, false))
      }})",
                                                             activation));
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

TRACEFOLD_ON_EVERY_INSTRUCTION_SET(Kernels);

}  // namespace
}  // namespace tracefold
