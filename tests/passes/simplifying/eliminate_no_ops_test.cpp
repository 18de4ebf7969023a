#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using EliminateNoOps = PassFixture;

TEST_F(EliminateNoOps, DropsWhatChangesNothing) {
  expect_rewritten(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      %y = max_pool(slice(identity(tanh(%x)), axis=2), kernel=[1, 1])
      return cast(add(mul(concat(%y), 1.0), 0.0), dtype=f32)
    })",
                   "graph(%x: f32[?, 4, ?, ?]) { return tanh(%x) }");
}

TEST_F(EliminateNoOps, CancelsInversePermutes) {
  expect_rewritten(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return tanh(permute(permute(%x, axes=[0, 2, 3, 1]), axes=[0, 3, 1, 2]))
    })",
                   "graph(%x: f32[?, 4, ?, ?]) { return tanh(%x) }");
}

TEST_F(EliminateNoOps, TurnsASplitWithOnePieceReadIntoASlice) {
  expect_rewritten(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      %a, %b = split(%x, axis=1, sizes=[1, 3])
      return %b
    })",
                   "graph(%x: f32[?, 4, ?, ?]) { return slice(%x, axis=1, start=1, end=4) }");
}

TEST_F(EliminateNoOps, KeepsLookAlikes) {
  expect_ignored(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      return max_pool(%x, kernel=[1, 1], stride=[2, 2]), slice(%x, axis=2, end=100), cast(%x, dtype=f64)
    })");
  expect_ignored("graph(%x: f32[?, 4]) { return mul(%x, f32[1, 1, 1]{1.0}) }");
  expect_ignored("graph(%x: i64[?]) { return mul(%x, 1.0) }");
}

TEST_F(EliminateNoOps, LeavesChunksOfUnknownSize) {
  expect_declined(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      %a, %b = split(%x, axis=2, chunks=2)
      return %b
    })",
                  "depends on the input");
}

TEST_F(EliminateNoOps, KeepsTheCheckThatASplitMakes) {
  expect_declined(R"(
    graph(%x: f32[?, ?=4, ?]) {
      %a, %b = split(%x, axis=1, size=2)
      return %b
    })",
                  "a slice would not check");
  expect_declined(R"(
    graph(%x: f32[?, ?=4, ?]) {
      %all = split(%x, axis=1, size=4)
      return %all
    })",
                  "a slice would not check");
}

}  // namespace
}  // namespace tracefold
