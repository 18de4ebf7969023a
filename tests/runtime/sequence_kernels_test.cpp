// Attention and recurrent layers against the reference interpreter.

#include "support/program_fixture.h"

#include <fmt/format.h>

namespace tracefold {
namespace {

using fmt::format;
using SequenceKernels = ProgramFixture;

TEST_P(SequenceKernels, Attention) {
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

TEST_P(SequenceKernels, AttentionForFewQueriesOrSharedKeys) {
  for (const int queries : {1, 3, 9}) {
    expect_runs_on("attention", format(R"(
      graph(%q: f32[2, 6, {}, 83], %k: f32[2, 2, 37, 83], %v: f32[2, 3, 37, 83], %mask: f32[2, 1, 1, 37]) {{
        return aten::scaled_dot_product_attention(%q, %k, %v, %mask, 0.0, false, 0.05, true)
      }})",
                                       queries));
  }
}

TEST_P(SequenceKernels, AttentionLeavesOutWhatAMaskRemoves) {
  for (const int queries : {1, 131}) {
    for (const char* mask :
         {"pad(%bias, amounts=[57, 60], value=-inf)", "pad(%bias, amounts=[0, 117], value=-3.0e38)"}) {
      expect_runs_on("attention", format(R"(
        graph(%q: f32[2, 3, {0}, 5], %k: f32[2, 3, 150, 5], %v: f32[2, 3, 150, 3], %bias: f32[3, {0}, 33]) {{
          return attention(%q, %k, %v, {1}), attention(%q, %k, %v, causal=true)
        }})",
                                         queries, mask));
    }
  }
}

TEST_P(SequenceKernels, AttentionUnderAMaskWhoseRowsMostlyRepeat) {
  for (const int before : {0, 17, 48}) {
    expect_runs_on("mask", format(R"(
      graph(%q: f32[2, 3, 53, 5], %k: f32[2, 3, 70, 5], %usual: f32[2, 1, 1, 70], %other: f32[2, 1, 1, 70]) {{
        %mask = concat(aten::expand(%usual, [2, 1, {}, 70]), %other, aten::expand(%usual, [2, 1, {}, 70]), axis=2)
        return attention(%q, %k, %k, %mask), attention(%q, %k, %k, slice(%mask, axis=3, start=0, end=1))
      }})",
                                  before + 1, 51 - before));
  }
}

TEST_P(SequenceKernels, AttentionReadsRepeatedKeysWhereTheyLie) {
  for (const int queries : {1, 9}) {
    const std::vector<std::string> kernels = expect_runs_on("attention", format(R"(
      graph(%q: f32[1, 6, {}, 8], %k: f32[1, 2, 1, 37, 8], %v: f32[1, 2, 1, 37, 8]) {{
        %keys = reshape(aten::expand(%k, [1, 2, 3, 37, 8]), 1, 6, 37, 8)
        %values = reshape(aten::expand(%v, [1, 2, 3, 37, 8]), 1, 6, 37, 8)
        return attention(%q, %keys, %values)
      }})",
                                                                                queries));
    EXPECT_EQ(std::ranges::count(kernels, "copy"), 0);
  }
}

TEST_P(SequenceKernels, AttentionWithFewKeys) {
  for (const char* options : {"", ", causal=true"}) {
    expect_runs_by(kernels::FastPath::AttendsInPlace, "attention",
                   format(R"(graph(%q: f32[2, 3, 23, 67], %k: f32[2, 3, 3, 67], %v: f32[2, 3, 3, 70]) {{
      return attention(%q, %k, %v{}) }})",
                          options));
  }
}

TEST_P(SequenceKernels, Rotary) {
  for (const int half : {2, 37}) {
    expect_runs_on("rotary", format(R"(
      graph(%x: f32[2, 7, 3, {0}], %cos: f32[7, {0}], %sin: f32[2, 1, 7, {0}]) {{
        %q = transpose(%x, first=1, second=2)
        %a, %b = split(%q, axis=-1, chunks=2)
        return add(mul(%cos, %q), mul(concat(neg(%b), %a, axis=-1), %sin)),
               add(mul(%q, %sin), mul(concat(neg(%a), %b, axis=-1), %cos))
      }})",
                                    2 * half));
  }
}

TEST_P(SequenceKernels, Lstm) {
  for (const int batch : {1, 51}) {
    expect_runs_on("recurrence", format(R"(
      graph(%x: f32[{0}, 5, 7], %h: f32[2, {0}, 37], %c: f32[2, {0}, 37]) {{
        %weights = list(random[148, 7], random[148, 37]{{-0.2, 0.2}}, random[148], random[148],
                        random[148, 7], random[148, 37]{{-0.2, 0.2}}, random[148], random[148])
        %y, %last, %cells = aten::lstm.input(%x, list(%h, %c), %weights, true, 1, 0.0, false, true, true)
        return %y, %last, %cells
      }})",
                                        batch));
  }
}

TEST_P(SequenceKernels, GruAndPlainNetworks) {
  for (const auto& [name, gates] : {std::pair{"gru", 57}, {"rnn_tanh", 19}, {"rnn_relu", 19}}) {
    expect_runs_on("recurrence", format(R"(
      graph(%x: f32[4, 3, 7], %h: f32[2, 3, 19]) {{
        %weights = list(random[{1}, 7], random[{1}, 19]{{-0.2, 0.2}}, random[{1}, 19], random[{1}, 19]{{-0.2, 0.2}})
        %y, %last = aten::{0}.input(%x, %h, %weights, false, 2, 0.0, false, false, false)
        return %y, %last
      }})",
                                        name, gates));
  }
}

TEST_P(SequenceKernels, Cells) {
  expect_runs_on("recurrence", R"(
    graph(%x: f32[3, 7], %h: f32[3, 19], %c: f32[3, 19]) {
      %state, %cell = aten::lstm_cell(%x, list(%h, %c), random[76, 7], random[76, 19], random[76], none)
      return %cell, aten::gru_cell(%x, %state, random[57, 7], random[57, 19], random[57], random[57])
    })");
}

TRACEFOLD_ON_EVERY_INSTRUCTION_SET(SequenceKernels);

}  // namespace
}  // namespace tracefold
