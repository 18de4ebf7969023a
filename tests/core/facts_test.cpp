#include <tracefold/core/text/names.h>
#include <tracefold/core/text/text.h>

#include <fmt/format.h>
#include <gtest/gtest.h>

namespace tracefold {
namespace {

std::string facts_of(std::string_view input, std::string_view expression) {
  return facts_text(parse(fmt::format("graph(%x: {}) {{ return {} }}", input, expression)).outputs()[0]->facts());
}

TEST(Facts, AWeightProvesRankDtypeAndChannels) {
  EXPECT_EQ(facts_of("tensor", "conv(%x, random[6, 4, 3, 3])"), "f32[?, 6, ?, ?]");
  EXPECT_EQ(facts_of("tensor", "conv(%x, random[6, 4, 3, 3], batch_optional=true)"), "f32[..., 6, ?, ?]");
  EXPECT_EQ(facts_of("tensor", "linear(%x, random[6, 4])"), "f32[..., 6]");
}

TEST(Facts, ArithmeticBroadcastsAndPromotes) {
  EXPECT_EQ(facts_of("f32[?, 1]", "add(%x, random[2, 1, 5])"), "f32[2, ?, 5]");
  EXPECT_EQ(facts_of("f32[?]", "mul(%x, f64[]{2.0})"), "f32[?]");
  EXPECT_EQ(facts_of("f32[?]", "mul(%x, f64[1]{2.0})"), "f64[?]");
  EXPECT_EQ(facts_of("i64[?]", "div(%x, 2)"), "tensor[?]");
}

TEST(Facts, ANumberTakesTheDtypeOfFloatsThatItReplaces) {
  EXPECT_EQ(facts_of("bool[?, 1]", "aten::where.ScalarOther(%x, random[3], -1)"), "f32[?, 3]");
  EXPECT_EQ(facts_of("bool[?]", "aten::where.ScalarSelf(%x, 0.5, i64[]{1})"), "tensor[?]");
}

TEST(Facts, AGlobalPoolTakesAPlainMatrix) { EXPECT_EQ(facts_of("f32[?, ?]", "global_pool(%x)"), "f32[1, 1]"); }

TEST(Facts, AReshapeCancelsSymbols) {
  EXPECT_EQ(facts_of("f32[?, 4, 3]", "reshape(%x, size(%x, axis=0), -1)"), "f32[?, 12]");
  EXPECT_EQ(facts_of("f32[?, 4, ?]", "reshape(%x, size(%x, axis=0), -1)"), "f32[?, ?]");
}

// It is 4 only if the first axis is proven to be that of x.
std::string rest_after_first_axis(std::string_view body) {
  const Graph graph =
      parse(fmt::format("graph(%x: f32[?, 4]) {{ %n = size(%x)  {}  return reshape(add(%x, %y), %n, -1) }}", body));
  return facts_text(graph.outputs()[0]->facts());
}

TEST(Facts, PositionsKeepTheSizeThatTheyCount) {
  EXPECT_EQ(rest_after_first_axis("%y = unsqueeze(aten::arange(%n), axis=1)"), "f32[?, 4]");
  EXPECT_EQ(rest_after_first_axis("%y = unsqueeze(aten::arange.start(1, %n), axis=1)"), "f32[?, ?]");
  EXPECT_EQ(rest_after_first_axis("%y = aten::cumsum(%x, 0)"), "f32[?, 4]");
}

TEST(Facts, ASizeIsKnownInsideAFusedExpression) {
  EXPECT_EQ(rest_after_first_axis("%y = fused(%x, %n) (%a, %b: int) { return reshape(%a, %b, 4) }"), "f32[?, 4]");
}

TEST(Facts, ASliceOfATableHasTheSizeAskedForOnlyUnderAGuard) {
  constexpr std::string_view kGuarded = R"(
    if(aten::__not__(aten::le.int(%n, {}))) () {{ prim::RaiseException("too long", "") return }} () {{ return }}
    %y = aten::slice.Tensor(random[9, 4], 0, 0, %n, 1))";
  EXPECT_EQ(rest_after_first_axis(fmt::format(kGuarded, 9)), "f32[?, 4]");
  EXPECT_EQ(rest_after_first_axis(fmt::format(kGuarded, 10)), "f32[?, ?]");
}

TEST(Facts, ASqueezeOfAFreeAxisHasNoKnownRank) {
  EXPECT_EQ(facts_of("f32[?=1, 4]", "squeeze(%x, axis=0)"), "f32[...]");
  EXPECT_EQ(facts_of("f32[1, 4]", "squeeze(%x, axis=0)"), "f32[4]");
}

}  // namespace
}  // namespace tracefold
