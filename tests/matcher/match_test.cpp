#include <tracefold/core/text/text.h>
#include <tracefold/matcher/match.h>

#include "support/expect.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

namespace tracefold {
namespace {

class Matching : public testing::Test {
 protected:
  // The first of what a graph of %x and %y returns.
  Value* root(std::string_view body) {
    graph_ = parse(fmt::format("graph(%x: f32[?, 4], %y: f32[?, 4]) {{ {} }}", body));
    return graph_.outputs().front();
  }
  bool matches(const Pattern& pattern, std::string_view body) {
    return match(pattern, root(body)).match.has_value();
  }

 private:
  Graph graph_;
};

TEST_F(Matching, KnowsAnOpThatKeepsItsCallByBothNames) {
  constexpr std::string_view kLookup = "return aten::embedding(random[9, 4], %x)";
  EXPECT_TRUE(matches(is_op("aten::embedding", {is_const(), is_var()}), kLookup));
  EXPECT_TRUE(matches(is_op(Op::Embedding, {is_const(), is_var()}), kLookup));
  EXPECT_TRUE(matches(is_op(Op::GroupNorm),
                      "return aten::instance_norm(%x, none, none, none, none, true, 0.1, 0.1, false)"));
  EXPECT_FALSE(matches(is_op(Op::Embedding), "return aten::rms_norm(%x, [4])"));
}

TEST_F(Matching, TellsLeavesApart) {
  EXPECT_TRUE(matches(is_var() - is_const(), "return sub(%x, random[4])"));
  EXPECT_TRUE(matches(is_any() - is_immediate(), "return sub(random[4], 2)"));
  EXPECT_FALSE(matches(is_var() - is_const(), "return sub(%x, %y)"));
  EXPECT_FALSE(matches(is_var() - is_immediate(), "return sub(%x, random[4])"));
}

TEST_F(Matching, SwapsOnlyCommutativeOperands) {
  EXPECT_TRUE(matches(is_var() * is_const(), "return mul(2.0, %x)"));
  EXPECT_FALSE(matches(is_var() / is_const(), "return div(2.0, %x)"));
}

TEST_F(Matching, CapturesAndBacktracks) {
  // The first try binds `a` to %x, which only the last operand refutes.
  const Pattern a = is_var();
  const Pattern b = is_var();
  const Match found = match((a + b) - (-a), root("return sub(add(%x, %y), neg(%y))")).match.value();
  EXPECT_EQ(found[a]->name(), "y");
  EXPECT_EQ(found[b]->name(), "x");
  EXPECT_EQ(found.exprs().size(), 3);
  EXPECT_FALSE(matches(a * a, "return mul(%x, %y)"));
}

TEST_F(Matching, SaysWhichAlternativeOrOptionWasTaken) {
  const Pattern negated = -is_var();
  const Pattern pattern = is_op("aten::exp") | is_op(Trait::Activation, {negated.optional()});
  EXPECT_TRUE(match(pattern, root("return relu(neg(%x))")).match.value().has(negated));
  EXPECT_FALSE(match(pattern, root("return tanh(%x)")).match.value().has(negated));
  expect_error([&] { match(pattern, root("return aten::exp(%x)")).match.value()[negated]; }, "took no part");
}

TEST_F(Matching, TestsAttributesConstantsAndAbsentOperands) {
  const Pattern relu6 =
      is_op(Op::Clamp).with<ClampAttrs>("at 6", [](const ClampAttrs& clamp) { return clamp.max == 6; });
  EXPECT_TRUE(matches(relu6, "return clamp(%x, max=6.0)"));
  EXPECT_FALSE(matches(relu6, "return relu(%x)"));
  const Pattern two = is_const().where("2", [](const Value& value) { return value.immediate() == 2; });
  EXPECT_TRUE(matches(is_var() * two, "return mul(%x, 2.0)"));
  EXPECT_FALSE(matches(is_var() * two, "return mul(%x, 3.0)"));
  const Pattern unbiased = is_layer({is_any(), is_const(), is_none()});
  EXPECT_TRUE(matches(unbiased, "return linear(%x, random[2, 4])"));
  EXPECT_FALSE(matches(unbiased, "return linear(%x, random[2, 4], random[2])"));
}

TEST_F(Matching, ChecksOutsideReadersUnlessToldNotTo) {
  constexpr std::string_view kRead = "%t = tanh(%x) return neg(%t), sigmoid(%t)";
  constexpr std::string_view kMeasured = "%t = tanh(%x) return neg(%t), size(%t)";
  const Pattern tanh = is_op(Op::Tanh);
  EXPECT_EQ(match(-tanh, root(kRead)).obstacle, "the output of tanh is also read by sigmoid");
  EXPECT_TRUE(matches(-tanh.shared(), kRead));
  EXPECT_FALSE(matches(-tanh.measured(), kRead));
  EXPECT_TRUE(matches(-tanh.measured(), kMeasured));
  EXPECT_FALSE(matches(-tanh, kMeasured));
}

TEST_F(Matching, SaysWhereItFailed) {
  EXPECT_EQ(why_no_match(-(is_var() - is_const()), root("return neg(sub(%x, %y))")),
            "the input y is not a constant");
  EXPECT_EQ(why_no_match(-is_var(), root("return neg(%x)")), "");
}

}  // namespace
}  // namespace tracefold
