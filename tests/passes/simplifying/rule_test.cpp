#include "support/expect.h"
#include "support/pass_fixture.h"

namespace tracefold {
namespace {

class Rule : public PassFixture {
 protected:
  void use(const std::string& pattern, const std::string& replacement) {
    config().passes.front().options = {{"pattern", pattern}, {"replacement", replacement}};
  }

  void use_log1p() {
    use("graph(%x: f32[...]) { return aten::log(add(%x, 1.0)) }", "graph(%x) { return aten::log1p(%x) }");
  }
};

TEST_F(Rule, ReplacesItsPatternWithOperandsInEitherOrder) {
  use_log1p();
  expect_rewritten("graph(%x: f32[?]) { return aten::log(add(f64[]{1.0}, sigmoid(%x))) }",
                   "graph(%x: f32[?]) { return aten::log1p(sigmoid(%x)) }");
}

TEST_F(Rule, IgnoresOtherConstantsAndAttributes) {
  use_log1p();
  expect_ignored("graph(%x: f32[?]) { return aten::log(add(%x, 2.0)) }");
  use("graph(%x) { return pow(%x, exponent=2.0) }", "graph(%x) { return mul(%x, %x) }");
  expect_ignored("graph(%x: f32[?]) { return pow(%x, exponent=3.0) }");
}

TEST_F(Rule, TakesAnInputThatIsReadTwiceForOneValue) {
  use("graph(%x) { return add(%x, %x) }", "graph(%x) { return mul(%x, 2) }");
  expect_ops("graph(%x: f32[?], %y: f32[1]) { return add(add(%x, %x), %y) }", "mul add");
}

TEST_F(Rule, DeclinesWhatIsNotProvenOrIsReadElsewhere) {
  use_log1p();
  expect_declined("graph(%x: i64[?]) { return aten::log(add(%x, 1)) }", "is not proven to be f32[...]");
  expect_declined("graph(%x: f32[?]) { %y = add(%x, 1) return aten::log(%y), %y }", "is also read by");
}

TEST_F(Rule, DeclinesAReplacementOfAnotherShape) {
  use("graph(%x) { return tanh(%x) }", "graph(%x) { return sum(%x) }");
  expect_declined("graph(%x: f32[?]) { return tanh(%x) }", "the replacement would be f32[]");
}

TEST_F(Rule, TakesASizeFromWhereverItIsProvenEqual) {
  use("graph(%x) { return tanh(reshape(%x, size(%x), -1)) }",
      "graph(%x) { return reshape(tanh(%x), size(%x), -1) }");
  expect_ops("graph(%x: f32[?, 2, 2]) { return tanh(reshape(relu(%x), size(%x), -1)) }", "relu tanh size reshape");
  expect_declined("graph(%x: f32[?, 2, 2]) { return tanh(reshape(relu(%x), size(%x, axis=1), -1)) }",
                  "the rule's size");
}

TEST_F(Rule, NamesWhatIsWrongWithItself) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"graph(%x) { return tanh(%x) }", "graph(%y) { return %y }", "the pattern does not read %y"},
      {"graph(%x) { return %x }", "graph(%x) { return %x }", "must return the result of an op"},
      {"graph(%x) { return tanh(%x) }", "graph(%x) { return aten::tanh_(%x) }",
       "the replacement: aten::tanh_ is not a pure op"},
      {"graph(%x) { return tan(%x) }", "", "the pattern: line 1"}};
  for (const auto& [pattern, replacement, message] : cases) {
    use(pattern, replacement);
    expect_error([&] { expect_ignored("graph(%x) { return %x }"); }, message);
  }
}

}  // namespace
}  // namespace tracefold
