#include <tracefold/core/pass/pipeline.h>
#include <tracefold/core/text/text.h>
#include <tracefold/plugin.h>

#include "support/expect.h"

#include <fmt/ranges.h>
#include <gtest/gtest.h>

namespace tracefold {
namespace {

// Never settles: each sweep replaces every tanh by a copy.
class Restless : public Pass {
  Outcome visit(Expr& expr, Rewriter& rewriter) override {
    if (expr.op() != Op::Tanh) return Outcome::ignored();
    return rewriter.replace(expr.result(), rewriter.create(Op::Tanh, expr.operands()));
  }
};
class RestlessOnce final : public Restless {};
class Chicken final : public Restless {};
class Egg final : public Restless {};

class ChangesItsMind final : public Pass {
  Outcome visit(Expr& expr, Rewriter& rewriter) override {
    rewriter.redirect(expr.result(), rewriter.create(Op::Neg, {expr.operand(0)}));
    return decline("on second thought");
  }
};

// Makes the first expression read the second.
class BreaksTheGraph final : public Pass {
  Outcome visit(Expr& expr, Rewriter& rewriter) override {
    if (expr.op() != Op::Tanh) return Outcome::ignored();
    return rewriter.replace(expr.result(), rewriter.create(Op::Neg, {expr.next()->result()}));
  }
};

TRACEFOLD_REGISTER_PASS(Restless, {.enabled = false});
TRACEFOLD_REGISTER_PASS(RestlessOnce, {.run_once = true, .enabled = false});
TRACEFOLD_REGISTER_PASS(Chicken, {.after = {"Egg"}, .enabled = false});
TRACEFOLD_REGISTER_PASS(Egg, {.after = {"Chicken"}, .enabled = false});
TRACEFOLD_REGISTER_PASS(ChangesItsMind, {.enabled = false});
TRACEFOLD_REGISTER_PASS(BreaksTheGraph, {.enabled = false});

constexpr std::string_view kTanh = "graph(%x: f32[?]) { return tanh(%x), neg(%x) }";
constexpr std::string_view kFoldsThatFeedEachOther = R"(
  graph(%x: f32[?, 4]) {
    %y = linear(%x, random[2, 4]) @ "head.fc"
    %scaled = mul(%y, 2.0) @ "head.mul"
    %z = batch_norm(%scaled, none, none, random[2], random[2]{1.0, 2.0}) @ "head.bn" "net.py:9"
    return %z
  })";

std::string order_of(const Config& config) {
  std::vector<std::string> names;
  for (const ScheduledPass& pass : schedule(config)) names.push_back(pass.info->name);
  return fmt::to_string(fmt::join(names, " "));
}

Report run(std::string_view text, const Config& config, const Hooks& hooks = {}) {
  Graph graph = parse(text);
  Report report;
  Pipeline(config, report, hooks).run(graph);
  return report;
}

TEST(Schedule, AddsRequiredPassesAndHonoursDeclaredOrder) {
  EXPECT_EQ(order_of({.passes = {"FuseConvBn", "FoldBias"}}), "AttrToConstant NormElemWise FoldBias FuseConvBn");
}

TEST(Schedule, OtherwiseKeepsTheListedOrder) {
  EXPECT_EQ(order_of({.passes = {"FoldPad", "EliminateNoOps", "FoldPad"}}), "FoldPad EliminateNoOps FoldPad");
}

TEST(Schedule, LeavesOutWhatIsDisabledOrNotEnabled) {
  const std::string order = order_of({.disable = {"FoldPad"}});
  expect_contains(order, "FuseConvBn");
  EXPECT_EQ(order.find("FoldPad"), std::string::npos);
  EXPECT_EQ(order.find("Restless"), std::string::npos);
}

TEST(Schedule, NamesTheMembersOfACycle) {
  expect_error([] { schedule({.passes = {"Chicken", "Egg"}}); }, "Chicken, Egg");
}

TEST(Pipeline, RepeatsAGroupUntilNothingChanges) {
  const Config once = Config::from_json(R"({"passes": ["FuseConvBn", "BackwardFoldScale"]})");
  const Config repeated = Config::from_json(R"({"passes": [{"repeat": ["FuseConvBn", "BackwardFoldScale"]}]})");
  EXPECT_EQ(run(kFoldsThatFeedEachOther, once).find("FuseConvBn")->declined.size(), 1);
  const Report report = run(kFoldsThatFeedEachOther, repeated);
  EXPECT_TRUE(report.find("FuseConvBn")->declined.empty());
  EXPECT_EQ(report.find("FuseConvBn")->rewritten.at(0).line, "net.py:9");
}

TEST(Pipeline, BoundsAPassThatNeverSettles) {
  EXPECT_TRUE(run(kTanh, {.passes = {"Restless"}}).passes.at(0).hit_bound);
  EXPECT_EQ(run(kTanh, {.passes = {"RestlessOnce"}}).passes.at(0).rewritten.size(), 1);
}

TEST(Pipeline, KeepsModulesForAllPassesOrForOne) {
  const Report globally = run(kFoldsThatFeedEachOther, {.keep = {"head.*"}});
  for (const PassReport& pass : globally.passes) EXPECT_TRUE(pass.rewritten.empty()) << pass.name;
  const Report locally =
      run(kFoldsThatFeedEachOther,
          Config::from_json(R"({"passes": ["default", {"name": "FuseConvBn", "keep": ["head.fc"]}]})"));
  EXPECT_EQ(locally.find("BackwardFoldScale")->rewritten.size(), 1);
  expect_contains(locally.find("FuseConvBn")->declined.at(0).reason, "kept by");
}

TEST(Pipeline, AStrictPassListsWhatRemains) {
  const Config config = Config::from_json(R"({"passes": [{"name": "FuseConvBn", "strict": true}]})");
  expect_error([&] { run(kFoldsThatFeedEachOther, config); }, "head.bn: the output of head.mul is not from a conv");
}

TEST(Pipeline, MergesOrigins) {
  Graph graph = parse(kFoldsThatFeedEachOther);
  const Config config;
  Report report;
  Pipeline(config, report).run(graph);
  ASSERT_EQ(graph.exprs().size(), 1);
  EXPECT_EQ(graph.exprs().front()->origin().path(), "head.fc");
  EXPECT_TRUE(graph.exprs().front()->origin().is_under("head.bn"));
}

TEST(Pipeline, CallsHooksAroundEachPassAndSkipsSettledRequirements) {
  std::string calls;
  const auto note = [&](const std::string& pass, const Graph& graph) {
    calls += fmt::format("{}:{} ", pass, graph.exprs().size());
  };
  run(kFoldsThatFeedEachOther, {.passes = {"BackwardFoldScale"}}, {note, note});
  EXPECT_EQ(
      calls,
      "AttrToConstant:3 AttrToConstant:3 NormElemWise:3 NormElemWise:3 BackwardFoldScale:3 BackwardFoldScale:2 ");
}

TEST(Pipeline, UndoesADeclinedRewrite) {
  std::string after;
  run(kTanh, {.passes = {"ChangesItsMind"}},
      {.after_pass = [&](const std::string& /*pass*/, const Graph& graph) { after = print(graph).text; }});
  EXPECT_EQ(after, print(parse(kTanh)).text);
}

TEST(Pipeline, NamesAPassThatBreaksTheGraph) {
  expect_error([] { run(kTanh, {.passes = {"BreaksTheGraph"}}); }, "BreaksTheGraph failed: neg reads");
}

}  // namespace
}  // namespace tracefold
