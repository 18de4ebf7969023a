#include "support/pass_fixture.h"

namespace tracefold {
namespace {

using FuseRotary = PassFixture;

TEST_F(FuseRotary, JoinsItsParts) {
  expect_ops(R"(
    graph(%x: f32[?, 6]) {
      %a, %b = split(%x, axis=-1, chunks=2)
      return add(mul(%x, random[6]), mul(concat(neg(%b), %a, axis=-1), random[6]))
    })",
             "split mul+concat+mul+mul+add");
}

TEST_F(FuseRotary, LeavesPartsOfAnotherTensor) {
  expect_declined(R"(
    graph(%x: f32[?, 6]) {
      %a, %b = split(tanh(%x), axis=-1, chunks=2)
      return add(mul(%x, random[6]), mul(concat(mul(%b, -1), %a, axis=-1), random[6]))
    })",
                  "two parts of the tensor");
}

}  // namespace
}  // namespace tracefold
