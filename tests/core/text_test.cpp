#include <tracefold/core/aten/interpreter.h>
#include <tracefold/core/text/text.h>

#include "support/expect.h"
#include "support/tensors.h"

#include <gtest/gtest.h>

namespace tracefold {
namespace {

constexpr std::string_view kEveryKindOfSyntax = R"(
  graph(%x: f32[?=2, 4, ?, ?]) {
    %y = conv(%x, random[6, 4, 3, 3] "conv.weight", stride=[2, 1], pad_end=[1, 0]) @ "conv" "net.py:7", "bn"
    %a, %b = split(%y, axis=1, sizes=[2, 4])
    %fused = fused(%a) (%inner) { return relu(add(%inner, f32[1]{0.1})) }
    %chosen = if(true) () { return %b } () { return neg(%b) }
    %twice = loop(2, true, %chosen) (%index: int, %carried) { return true, mul(%carried, -2) }
    return %fused, aten::cumsum(%twice, 1), size(%x, axis=-1)  // A comment.
  })";

TEST(Text, PrintsWhatItParsesBack) {
  const Graph graph = parse(kEveryKindOfSyntax);
  const GraphText printed = print(graph);
  const Graph again = parse(printed.text, printed.tensors);
  EXPECT_EQ(print(again).text, printed.text);
  expect_close(c10::ivalue::Tuple::create(Interpreter(again).run(inputs_for(graph, 5))),
               c10::ivalue::Tuple::create(Interpreter(graph).run(inputs_for(graph, 5))), 0);
}

TEST(Text, KeepsHostileNamesAsText) {
  const std::string name = "a\"]; \\N &amp;\n} return";
  Graph graph = parse("graph(%x: f32[?]) { return relu(%x) }");
  Graph::set_origin(graph.exprs().front(), Origin({name, name}));
  EXPECT_EQ(parse(print(graph).text).exprs().front()->origin().path(), name);
  expect_contains(print_dot(graph), R"(a\"]; \\N &amp;amp; } return")");
}

TEST(Text, NamesThePlaceAndTheCauseOfAnError) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "expected \"graph\""},
      {"version 2 graph() { return }", "newer tracefold"},
      {"graph(%x) {\n return sigmod(%x) }", R"(line 2, column 15: "sigmod" is not an op; did you mean "sigmoid")"},
      {"graph(%x) { return %y }", "%y is not defined"},
      {"graph(%x, %x) { return }", "defined twice"},
      {"graph(%x) { return add(%x) }", "takes 2 operands"},
      {"graph(%x) { return conv(%x) }", "do not fit"},
      {"graph(%x) { return clamp(%x, mix=1) }", "did you mean"},
      {"graph() { return f32[3]{1.0} }", "does not fit the shape"},
      {"graph() { return f32[3]#0 }", "no stored tensor"},
      {"graph() { return random[100000, 100000] }", "too large"},
      {"graph(%x) { %y = if(true) () { return %x } return %y }", "needs 2 blocks"},
      {"graph(%x) { %y = if(true) () { %z = neg(%x) return %z } () { return %z } return %y }",
       "outside its scope"}};
  for (const auto& [text, message] : cases) expect_error([&] { parse(text); }, message);
}

TEST(Text, RefusesEndlessNesting) {
  std::string text = "graph(%x) { return ";
  for (int i = 0; i < 100'000; ++i) text += "neg(";
  expect_error([&] { parse(text); }, "nested too deeply");
}

TEST(Text, RejectsEveryTruncation) {
  for (size_t length = 0; length < kEveryKindOfSyntax.size(); ++length) {
    EXPECT_THROW(parse(kEveryKindOfSyntax.substr(0, length)), std::runtime_error) << length;
  }
}

}  // namespace
}  // namespace tracefold
