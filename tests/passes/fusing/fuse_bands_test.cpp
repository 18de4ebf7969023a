#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using FuseBands = PassFixture;

TEST_F(FuseBands, JoinsExpandDepthwiseAndProject) {
  expect_ops(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      %y = conv(conv(%x, random[8, 4, 1, 1]), random[8, 1, 3, 3], groups=8)
      return conv(%y, random[4, 8, 1, 1])
    })",
             "conv+conv+conv");
}

TEST_F(FuseBands, JoinsAPoolToItsProducer) {
  expect_ops("graph(%x: f32[?, 4, ?, ?]) { return max_pool(conv(%x, random[8, 4, 3, 3]), kernel=[2, 2]) }",
             "conv+max_pool");
}

TEST_F(FuseBands, LeavesAProducerWithAnotherReader) {
  expect_declined(R"(
    graph(%x: f32[?, 4, ?, ?]) {
      %y = conv(%x, random[8, 4, 3, 3])
      return max_pool(%y, kernel=[2, 2]), %y
    })",
                  "also read by");
}

}  // namespace
}  // namespace tracefold
