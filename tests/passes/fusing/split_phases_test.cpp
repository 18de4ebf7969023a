#include "support/pass_fixture.h"

#include <fmt/format.h>

namespace tracefold {
namespace {

using SplitPhases = PassFixture;

TEST_F(SplitPhases, GivesEachPhaseAnOutput) {
  for (const char* arguments :
       {"random[6, 1, 12], stride=[4]", "random[6, 3, 7], random[3], stride=[3]",
        "random[6, 2, 9], random[4], stride=[2], groups=2, pad_begin=[3], pad_end=[3]",
        "random[6, 1, 4], random[1], stride=[4], output_padding=[3]", "random[6, 2, 2], stride=[5]"}) {
    expect_ops(fmt::format("graph(%x: f32[?, 6, ?]) {{ return conv(%x, {}, transposed=true) }}", arguments),
               "conv aten::unflatten transpose flatten slice");
  }
}

TEST_F(SplitPhases, LeavesWhatItCannotSplit) {
  constexpr std::string_view kGraph = "graph(%x: f32[?, 6, ?]) {{ return conv(%x, {}, transposed=true) }}";
  expect_declined(fmt::format(kGraph, "random[6, 1, 4], stride=[2], dilation=[3]"), "dilated");
  expect_declined(fmt::format(kGraph, "random[6, 1, 4], stride=[2], pad_begin=[2], pad_end=[2]"), "no result");
  expect_ignored(fmt::format(kGraph, "random[6, 32, 4], stride=[2]"));
}

}  // namespace
}  // namespace tracefold
