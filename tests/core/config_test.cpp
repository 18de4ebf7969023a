#include <tracefold/core/pass/config.h>

#include "support/expect.h"

#include <gtest/gtest.h>

namespace tracefold {
namespace {

TEST(Config, ReadsEveryKeyAndWritesItBack) {
  const Config config = Config::from_json(R"({
    "version": 1, "target": "portable", "precision": "fp32", "disable": ["SwapConcatRelu"], "keep": ["head.*"],
    "tolerance": 0.01, "winograd": false, "max_plans": 3, "max_arena_bytes": 0, "max_onednn_kernels": 8,
    "passes": [{"name": "FuseConvBn", "strict": true, "keep": ["stem"]},
               {"repeat": ["FoldBias", {"name": "ConstantFold", "max_growth": 7}]}]})");
  EXPECT_EQ(config.target, Target::Portable);
  EXPECT_EQ(config.tolerance, 0.01);
  EXPECT_FALSE(config.runtime.winograd);
  EXPECT_EQ(config.runtime.max_plans, 3);
  EXPECT_EQ(config.runtime.max_arena_bytes, 0);
  EXPECT_TRUE(config.passes.at(0).strict);
  EXPECT_EQ(config.passes.at(1).repeat.at(1).options.at("max_growth"), OptionValue(int64_t{7}));
  EXPECT_EQ(Config::from_json(config.to_json()).to_json(), config.to_json());
}

TEST(Config, TakesFilesAsEditorsSaveThem) {
  const Config config = Config::from_json(
      "\xEF\xBB\xBF{\r\n  // A comment\r\n  \"Target\": \"Portable\", \"passes\": [\"foldbias\"]\r\n}");
  EXPECT_EQ(config.target, Target::Portable);
}

TEST(Config, NamesWhatIsWrong) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "not valid JSON"},
      {"[]", "a JSON object"},
      {R"({"pases": []})", R"(did you mean "passes")"},
      {R"({"passes": ["FuseConvBN2"]})", R"(did you mean "FuseConvBn")"},
      {R"({"passes": [{"name": "FuseConvBn", "strcit": true}]})", R"(did you mean "strict")"},
      {R"({"passes": [{"name": "ConstantFold", "max_growth": "big"}]})", "must be an integer"},
      {R"({"passes": [{"name": "FoldBias", "strict": true}]})", "cannot be strict"},
      {R"({"passes": [{}]})", "needs either"},
      {R"({"target": "gpu"})", R"("cpu" or "portable")"},
      {R"({"keep": "head"})", "a list of strings"},
      {R"({"tolerance": -1})", "0 or more"},
      {R"({"keep": [], "Keep": []})", "appears twice"},
      {R"({"max_arena_bytes": -1})", "0 or more"},
      {R"({"version": 2})", "newer tracefold"},
      {R"({"disable": ["NormElemWise"]})", "requires NormElemWise, which is disabled"},
      {std::string(100'000, '['), "nest at most"}};
  for (const auto& [text, message] : cases) expect_error([&] { Config::from_json(text); }, message);
}

}  // namespace
}  // namespace tracefold
