// Linear layers that skip rows, against the reference interpreter, which computes them all.

#include <tracefold/core/pass/pipeline.h>
#include <tracefold/core/text/text.h>
#include <tracefold/runtime/context.h>
#include <tracefold/runtime/kernels/matrix/stand_ins.h>
#include <tracefold/runtime/plan/recorder.h>

#include "support/program_fixture.h"
#include "support/tensors.h"

#include <ATen/ops/arange.h>
#include <fmt/format.h>

namespace tracefold {
namespace {

using fmt::format;
using NeededRows = ProgramFixture;

constexpr std::string_view kSkipping = "gemm of needed rows";

// The padding comes first, so that the fixture's NaN falls into it.
TEST_P(NeededRows, EncoderWithPadding) {
  for (const char* mask : {"%seen", "aten::where.ScalarOther(%seen, mul(%bias, 0.1), -3.0e38)"}) {
    expect_runs_on(kSkipping, format(R"(
      graph(%x: f32[5, 41, 24], %draws: f32[5, 1], %bias: f32[5, 3, 41, 41]) {{
        %kept = aten::gt.Tensor(aten::arange(41), add(mul(%draws, 4), 20))
        %seen = reshape(%kept, 5, 1, 1, 41)
        %h = transpose(reshape(linear(%x, random[24, 24], random[24]), 5, 41, 3, 8), first=1, second=2)
        %mixed = reshape(transpose(attention(%h, %h, %h, {}), first=1, second=2), 5, 41, 24)
        %y = layer_norm(add(linear(%mixed, random[24, 24]), %x), random[24], random[24], shape=[24])
        %z = linear(gelu(linear(%y, random[700, 24]{{-0.2, 0.2}})), random[37, 700], random[37])
        return sum(mul(%z, cast(unsqueeze(%kept, axis=-1), dtype=f32)), axes=[1])
      }})",
                                     mask));
  }
}

constexpr std::string_view kEncoder = R"(
  graph(%x: f32[?, ?, 32], %kept: bool[?, ?]) {
    %batch = size(%x)
    %rows = size(%x, axis=1)
    %h = transpose(reshape(linear(%x, random[32, 32]{-0.3, 0.3}), %batch, %rows, 2, 16), first=1, second=2)
    %mixed = attention(%h, %h, %h, unsqueeze(unsqueeze(%kept, axis=1), axis=1))
    %sum = add(linear(reshape(transpose(%mixed, first=1, second=2), %batch, %rows, 32), random[32, 32]), %x)
    %y = layer_norm(%sum, random[32], random[32], shape=[32])
    %z = linear(mul(silu(linear(%y, random[70, 32])), linear(%y, random[70, 32])), random[9, 70])
    return mul(%z, cast(unsqueeze(%kept, axis=-1), dtype=f32))
  })";

TEST_P(NeededRows, TextHasTheSameBitsWithAnyPaddingInAnyPrecision) {
  const at::Tensor x = noise({4, 150, 32}, 0);
  const std::array<std::pair<int64_t, int64_t>, 4> texts{{{0, 150}, {0, 3}, {21, 150}, {40, 51}}};
  const at::Tensor kept = x.new_zeros({4, 150}, at::kBool);
  for (int64_t i = 0; const auto& [begin, end] : texts) kept[i++].slice(0, begin, end).fill_(true);
  for (const Config& config : {Config(), Config{.precision = Precision::Int8}, Config{.precision = Precision::Tf32},
                               Config{.weights = WeightFormat::Int4}}) {
    kernels::prefer_stand_in(is_reduced(config.precision) ? "scaled_pairs" : "");
    Graph graph = parse(kEncoder);
    Report report;
    Pipeline(config, report).run(graph);
    const runtime::Context program(std::move(graph), {});
    const runtime::Recorder recorder;
    const at::Tensor together = program.run({x, kept}).front().toTensor();
    // Only the last product reads the padding.
    EXPECT_EQ(std::ranges::count(recorder.steps, "fill", &runtime::StepRecord::kernel), 1) << config.to_json();
    for (int64_t i = 0; const auto& [begin, end] : texts) {
      const auto text = [&](const at::Tensor& all) { return all.slice(0, i, i + 1).slice(1, begin, end).clone(); };
      expect_close(program.run({text(x), text(kept)}).front(), text(together), 0);
      ++i;
    }
  }
  kernels::prefer_stand_in("");
}

TEST_P(NeededRows, MaskWithGaps) {
  expect_runs_on(kSkipping, R"(
    graph(%x: f32[3, 40, 8], %draws: f32[3, 40]) {
      %kept = aten::gt.Scalar(%draws, 0.5)
      %h = unsqueeze(linear(%x, random[8, 8], random[8]), axis=1)
      %mixed = squeeze(attention(%h, %h, %h, reshape(%kept, 3, 1, 1, 40)), axis=1)
      return mul(linear(%mixed, random[5, 8]), cast(unsqueeze(%kept, axis=-1), dtype=f32))
    })");
}

TEST_P(NeededRows, Selections) {
  for (const char* read : {"select(%y, axis=1)", "select(%y, axis=1, index=-1)", "slice(%y, axis=1, start=-9)",
                           "select(%y, axis=1, index=5), select(%y, axis=1, index=-2)"}) {
    expect_runs_on(kSkipping, format(R"(
      graph(%x: f32[3, 19, 70]) {{
        %y = add(relu(linear(%x, random[70, 70], random[70])), %x)
        return {}
      }})",
                                     read));
  }
}

TEST_P(NeededRows, ExpertWithSparseGates) {
  expect_runs_on(kSkipping, R"(
    graph(%x: f32[900, 16], %scores: f32[900]) {
      %gates = relu(sub(%scores, 2))
      return mul(linear(%x, random[33, 16]), unsqueeze(%gates, axis=-1))
    })");
}

TEST_P(NeededRows, RowsThatSeveralEntriesShareAreAllComputed) {
  expect_runs_on("gemm", R"(
    graph(%x: f32[1, 30, 8], %draws: f32[4, 30]) {
      %weights = relu(sub(%draws, 3))
      return mul(linear(%x, random[8, 8]), unsqueeze(%weights, axis=-1))
    })");
}

TEST_P(NeededRows, QueryThatSeesNoKeyAveragesAllOfThem) {
  expect_runs_on(kSkipping, R"(
    graph(%x: f32[1, 30, 8], %q: f32[1, 1, 6, 8], %bias: f32[5, 7]) {
      %mask = pad(%bias, amounts=[0, 23, 1, 0], value=-3.0e38)
      %h = unsqueeze(linear(%x, random[8, 8]), axis=1)
      return matmul(softmax(add(matmul(%q, transpose(%h, first=-2)), %mask)), %h)
    })");
}

TEST_P(NeededRows, OtherRowsAreLeftAsZeros) {
  const runtime::Context program(parse(R"(
    graph(%x: f32[2, 20, 8], %mask: bool[2, 1, 1, 20], %weights: f32[2, 20]) {
      return fused(%x, %mask, %weights) (%a, %b, %c) {
        return needed(linear(%a, random[8, 8], random[8]), %b, %c, last=1, masks=1)
      }
    })"),
                                 {});
  const at::Tensor places = at::arange(40).reshape({2, 20});
  const at::Tensor seen = places.lt(6);
  const at::Tensor weighted = places.ge(25).logical_and(places.lt(30));
  const Stack inputs{noise({2, 20, 8}, 0), seen.reshape({2, 1, 1, 20}), weighted.to(at::kFloat)};
  const at::Tensor computed = program.run(inputs).front().toTensor().ne(0).any(-1);
  EXPECT_TRUE(computed.equal(seen.logical_or(weighted).logical_or(places.remainder(20).eq(19)))) << computed;
}

TRACEFOLD_ON_EVERY_INSTRUCTION_SET(NeededRows);

}  // namespace
}  // namespace tracefold
