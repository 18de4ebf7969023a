#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using FuseBnScale = PassFixture;

TEST_F(FuseBnScale, FoldsAScaleAndAShift) {
  expect_rewritten(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return add(mul(batch_norm(%x, random[4], random[4], random[4], random[4]{0.5, 2.0}), random[4, 1, 1]), 2.0)
    })",
                   R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return batch_norm(%x, random[4], random[4], random[4], random[4]{0.5, 2.0})
    })");
}

TEST_F(FuseBnScale, FoldsASecondNorm) {
  expect_ops(R"(
    graph(%x: f32[?, 4]) {
      return batch_norm(batch_norm(%x, none, none, random[4], random[4]{0.5, 2.0}), random[4], random[4], random[4], random[4]{0.5, 2.0})
    })",
             "batch_norm");
}

TEST_F(FuseBnScale, LeavesAScaleAlongTheWidth) {
  expect_declined(R"(
    graph(%x: f32[?, 4, ?, 4]) {
      return mul(batch_norm(%x, random[4], random[4], random[4], random[4]{0.5, 2.0}), random[4])
    })",
                  "axis other than the channels");
}

}  // namespace
}  // namespace tracefold
