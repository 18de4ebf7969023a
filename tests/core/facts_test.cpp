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

TEST(Facts, AGlobalPoolTakesAPlainMatrix) { EXPECT_EQ(facts_of("f32[?, ?]", "global_pool(%x)"), "f32[1, 1]"); }

TEST(Facts, AReshapeCancelsSymbols) {
  EXPECT_EQ(facts_of("f32[?, 4, 3]", "reshape(%x, size(%x, axis=0), -1)"), "f32[?, 12]");
  EXPECT_EQ(facts_of("f32[?, 4, ?]", "reshape(%x, size(%x, axis=0), -1)"), "f32[?, ?]");
}

TEST(Facts, ASqueezeOfAFreeAxisHasNoKnownRank) {
  EXPECT_EQ(facts_of("f32[?=1, 4]", "squeeze(%x, axis=0)"), "f32[...]");
  EXPECT_EQ(facts_of("f32[1, 4]", "squeeze(%x, axis=0)"), "f32[4]");
}

}  // namespace
}  // namespace tracefold
