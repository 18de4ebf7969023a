#include "support/pass_fixture.h"

#include <fmt/format.h>

namespace tracefold {
namespace {

using EqualizeChannels = PassFixture;

// The first layer's second channel is a hundred times its first.
std::string around(std::string_view middle, std::string_view second = "f32[1, 2, 1, 1]{1.0, 0.01}") {
  return fmt::format(R"(
    graph(%x: f32[?, 1, 6, 6]) {{
      %y = conv(%x, f32[2, 1, 1, 1]{{1.0, -100.0}}, f32[2]{{0.1, 20.0}})
      return conv({}, {})
    }})",
                     middle, second);
}

TEST_F(EqualizeChannels, MovesGainsThroughOpsThatCommuteWithThem) {
  expect_ops(around("max_pool(relu(%y), kernel=[2, 2])"), "conv relu max_pool conv");
  expect_ops(around("leaky_relu(%y)", "f32[2, 1, 1, 1]{1.0, 0.01}, groups=2"), "conv leaky_relu conv");
}

TEST_F(EqualizeChannels, LeavesChannelsThatItCannotOrNeedNotChange) {
  expect_ignored(around("hardswish(%y)"));
  expect_ignored(around("clamp(%y, max=6.0)"));
  expect_ignored(around("add(relu(%y), %y)"));
  expect_ignored(around("relu(%y)", "f32[1, 2, 1, 1]{0.01, 1.0}"));
}

TEST_F(EqualizeChannels, LeavesAKeptLayer) {
  config().keep = {"first"};
  expect_declined(R"(
    graph(%x: f32[?, 1]) {
      %y = linear(%x, f32[2, 1]{1.0, 100.0}) @ "first"
      return linear(relu(%y), f32[1, 2]{1.0, 0.01})
    })",
                  "kept");
}

}  // namespace
}  // namespace tracefold
