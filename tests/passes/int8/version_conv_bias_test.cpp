#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using VersionConvBias = PassFixture;

TEST_F(VersionConvBias, CopiesASharedBias) {
  expect_ops(R"(
    graph(%x: f32[?, 4, ?, ?], %y: f32[?, 4, ?, ?]) {
      %w = random[6, 4, 1, 1]
      %b = random[6]
      return conv(%x, %w, %b), conv(%y, %w, %b)
    })",
             "conv conv");
}

TEST_F(VersionConvBias, IgnoresABiasWithOneLayer) {
  expect_ignored(R"(
    graph(%x: f32[?, 4]) {
      %b = random[4]
      return linear(%x, random[4, 4], %b), add(%x, %b)
    })");
}

TEST_F(VersionConvBias, LeavesLayersThatAreKept) {
  config().keep = {"head"};
  expect_declined(R"(
    graph(%x: f32[?, 4]) {
      %b = random[4]
      %y = linear(%x, random[4, 4], %b) @ "head"
      %z = linear(%y, random[4, 4], %b) @ "head"
      return %z
    })",
                  "is kept by");
}

}  // namespace
}  // namespace tracefold
