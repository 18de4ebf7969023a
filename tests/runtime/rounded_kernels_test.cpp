// The steps of tf32 and bf16, with each kernel that this CPU has or that the tests model.
#include "support/program_fixture.h"

#include <fmt/format.h>

namespace tracefold {
namespace {

class RoundedKernels : public ProgramFixture {};
TRACEFOLD_ON_EVERY_INSTRUCTION_SET(RoundedKernels);

TEST_P(RoundedKernels, Linear) {
  for (const Precision precision : {Precision::Tf32, Precision::Bf16}) {
    expect_runs_rounded(precision, "gemm", "graph(%x: f32[1, 300]) { return gelu(linear(%x, random[131, 300])) }");
    expect_runs_rounded(precision, "gemm", R"(graph(%x: f32[2, 205, 37], %y: f32[2, 205, 70]) {
      return relu(add(linear(%x, random[70, 37], random[70]), %y)) })");
  }
}

TEST_P(RoundedKernels, ConvolutionsOfEveryKind) {
  for (const auto& [kernel, arguments] : {
           std::pair{"conv 1x1", "random[50, 36, 1, 1], random[50]"},
           {"conv 3x2", "random[41, 36, 3, 2], random[41], pad_begin=[1, 1], stride=[2, 3], exact=true"},
           {"grouped conv 2x2", "random[38, 18, 2, 2], groups=2, dilation=[3, 2], pad_end=[2, 2]"},
           {"transposed conv 3x4", "random[36, 21, 3, 4], random[21], transposed=true, stride=[2, 3]"},
       }) {
    expect_runs_rounded(Precision::Bf16, kernel,
                        fmt::format("graph(%x: f32[2, 36, 13, 11]) {{ return silu(conv(%x, {})) }}", arguments));
  }
  expect_runs_rounded(Precision::Tf32, "conv 5x5", R"(graph(%x: f32[1, 3, 23, 19]) {
    return conv(%x, random[40, 3, 5, 5], stride=[2, 2], pad_begin=[2, 2], pad_end=[2, 2], exact=true) })");
}

TEST_P(RoundedKernels, WindowsThatAreMostlyPadding) {
  // The last leaves out all taps but one.
  for (const int gap : {5, 8, 12}) {
    expect_runs_rounded(Precision::Tf32, "conv 3x3",
                        fmt::format(R"(graph(%x: f32[1, 300, 7, 12]) {{
      return conv(%x, random[40, 300, 3, 3], dilation=[{0}, {0}], pad_begin=[{0}, {0}], pad_end=[{0}, {0}], exact=true) }})",
                                    gap));
  }
}

TEST_P(RoundedKernels, Winograd) {
  expect_runs_rounded(Precision::Tf32, "winograd 1x4 strided", R"(graph(%x: f32[1, 300, 801]) {
    return gelu(conv(%x, random[260, 300, 3], stride=[2])) })");
  expect_runs_rounded(Precision::Tf32, "winograd *", R"(graph(%x: f32[1, 150, 14, 13]) {
    return relu(conv(%x, random[140, 150, 3, 3], random[140], pad_begin=[1, 1], pad_end=[1, 1])) })");
}

TEST_P(RoundedKernels, BandsAndPrologues) {
  expect_runs_rounded(Precision::Tf32, "conv 1x1", R"(graph(%x: f32[1, 8, 48, 48]) {
    %wide = relu(conv(%x, random[40, 8, 1, 1]))
    return conv(conv(%wide, random[40, 1, 3, 3], groups=40), random[9, 40, 1, 1]) })");
  expect_runs_rounded(Precision::Tf32, "conv 1x1", R"(graph(%x: f32[2, 30, 9, 9], %gate: f32[2, 30, 1, 1]) {
    return conv(mul(%x, %gate), random[33, 30, 1, 1]) })");
}

TEST_P(RoundedKernels, Attention) {
  for (const char* last : {"none", "none, causal=true", "%mask"}) {
    expect_runs_rounded(Precision::Tf32, "attention",
                        fmt::format(R"(
      graph(%k: f32[1, 2, 270, 40], %q: f32[1, 2, 270, 40], %v: f32[1, 2, 270, 35], %mask: f32[1, 1, 270, 270]) {{
        return attention(%q, %k, %v, {}) }})",
                                    last));
  }
}

}  // namespace
}  // namespace tracefold
