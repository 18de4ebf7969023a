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

TEST_F(FuseAttention, JoinsTheRepeatingOfKeysAndValues) {
  expect_ops(R"(
    graph(%q: f32[1, 6, 5, 4], %k: f32[1, 2, 1, 7, 4], %v: f32[1, 2, 1, 7, 4]) {
      %keys = reshape(aten::expand(%k, [1, 2, 3, 7, 4]), 1, 6, 7, 4)
      %values = reshape(aten::expand(%v, [1, 2, 3, 7, 4]), 1, 6, 7, 4)
      return attention(%q, %keys, %values)
    })",
             "aten::expand aten::expand reshape+reshape+attention");
}

std::string over_a_cache(std::string_view after_repeating) {
  return fmt::format(R"(
    graph(%q: f32[1, 6, 5, 4], %cache: f32[1, 2, 1, 7, 4] !written) {{
      %wide: f32[1, 2, 3, 7, 4] !written = aten::expand(%cache, [1, 2, 3, 7, 4])
      %keys: f32[1, 6, 7, 4] !written = reshape(%wide, 1, 6, 7, 4)
      %values: f32[1, 6, 7, 4] !written = reshape(%wide, 1, 6, 7, 4)
      {}
      return attention(%q, %keys, %values)
    }})",
                     after_repeating);
}

TEST_F(FuseAttention, JoinsTheRepeatingOfACacheThatIsWrittenInPlace) {
  expect_ops(over_a_cache(""), "aten::expand reshape+reshape+attention");
}

TEST_F(FuseAttention, LeavesACacheThatIsWrittenAfterItIsRepeated) {
  expect_declined(over_a_cache("%newer = aten::add_.Scalar(%cache, 1.0)"), "written in place");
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
