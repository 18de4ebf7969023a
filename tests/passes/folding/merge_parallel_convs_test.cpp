#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using MergeParallelConvs = PassFixture;

TEST_F(MergeParallelConvs, MergesThreeBranches) {
  expect_rewritten(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      %wide = conv(%x, random[4, 4, 3, 3], pad_begin=[1, 1], pad_end=[1, 1])
      %point = conv(%x, random[4, 4, 1, 1], random[4])
      return add(add(%wide, %point), batch_norm(%x, random[4], random[4], random[4], random[4]{0.5, 2.0}))
    })",
                   R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return conv(%x, random[4, 4, 3, 3], random[4], pad_begin=[1, 1], pad_end=[1, 1])
    })");
}

TEST_F(MergeParallelConvs, MergesTheIdentityIntoGroups) {
  expect_ops(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return add(%x, conv(%x, random[4, 2, 3, 3], groups=2, pad_begin=[1, 1], pad_end=[1, 1]))
    })",
             "conv");
}

TEST_F(MergeParallelConvs, LeavesBranchesWithOtherGroups) {
  expect_declined(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return add(conv(%x, random[4, 4, 1, 1]), conv(%x, random[4, 2, 1, 1], groups=2))
    })",
                  "differ in stride, groups");
}

TEST_F(MergeParallelConvs, LeavesTapsThatAreNotAligned) {
  expect_declined(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      %dilated = conv(%x, random[4, 4, 3, 3], dilation=[2, 2], pad_begin=[2, 2], pad_end=[2, 2])
      return add(%dilated, conv(%x, random[4, 4, 3, 3], pad_begin=[1, 1], pad_end=[1, 1]))
    })",
                  "not aligned");
}

}  // namespace
}  // namespace tracefold
