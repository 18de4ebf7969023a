#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using FuseAttention = PassFixture;

TEST_F(FuseAttention, JoinsOneThatIsSpelledOut) {
  expect_ops(R"(
    graph(%q: f32[?, 5, 4], %k: f32[?, 4, 7], %v: f32[?, 7, 3], %mask: f32[7]) {
      return matmul(softmax(add(div(matmul(%q, %k), 2.0), %mask)), %v)
    })",
             "matmul+mul+add+softmax+matmul");
}

TEST_F(FuseAttention, MergesProjectionsOfOneInput) {
  expect_ops(R"(
    graph(%x: f32[?, ?, 4]) {
      return attention(linear(%x, random[6, 4], random[6]), linear(%x, random[6, 4]), linear(%x, random[2, 4]))
    })",
             "linear slice slice slice attention");
}

TEST_F(FuseAttention, LeavesASoftmaxOverTheQueries) {
  expect_declined("graph(%x: f32[?, 4, 4]) { return matmul(softmax(matmul(%x, %x), axis=1), %x) }",
                  "not over the keys");
}

TEST_F(FuseAttention, LeavesWeightsThatAreReturned) {
  expect_declined(R"(
    graph(%x: f32[?, 4, 4]) {
      %weights = softmax(matmul(%x, %x))
      return matmul(%weights, %x), %weights
    })",
                  "also read by");
}

}  // namespace
}  // namespace tracefold
