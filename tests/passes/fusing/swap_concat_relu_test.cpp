#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using SwapConcatRelu = PassFixture;

TEST_F(SwapConcatRelu, MovesTheReluToEachProducer) {
  expect_ops(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return relu(concat(conv(%x, random[2, 4, 1, 1]), conv(%x, random[3, 4, 1, 1]), axis=1))
    })",
             "conv conv relu relu concat");
}

TEST_F(SwapConcatRelu, NeedsEveryProducerToAbsorbIt) {
  expect_declined(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return relu(concat(conv(%x, random[2, 4, 1, 1]), %x, axis=1))
    })",
                  "cannot absorb it");
}

TEST_F(SwapConcatRelu, IsSkippedForThePortableTarget) {
  config().target = Target::Portable;
  expect_ignored(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return relu(concat(conv(%x, random[2, 4, 1, 1]), conv(%x, random[3, 4, 1, 1]), axis=1))
    })");
}

}  // namespace
}  // namespace tracefold
