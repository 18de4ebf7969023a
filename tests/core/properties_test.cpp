#include <tracefold/core/aten/properties.h>
#include <tracefold/core/import/spellings.h>
#include <tracefold/core/ops/opaque_table.h>

#include <gtest/gtest.h>
#include <torch/csrc/jit/runtime/operator.h>

namespace tracefold {
namespace {

// `aten::add` stands for any overload, `aten::add.Tensor` for one, and `aten::where.` for the one without a name.
bool resolves(const std::string& name) {
  const size_t dot = name.find('.');
  return std::ranges::any_of(
      torch::jit::getAllOperatorsFor(c10::Symbol::fromQualString(name.substr(0, dot))), [&](const auto& op) {
        return dot == std::string::npos || op->schema().overload_name() == name.substr(dot + 1);
      });
}

TEST(Properties, EveryNameInTheTablesIsAnOp) {
  EXPECT_FALSE(resolves("aten::flor"));
  EXPECT_FALSE(resolves("aten::floor.Tensor"));
  for (const auto& names : {names_with_properties(), names_with_rules(), names_with_spellings()}) {
    EXPECT_FALSE(names.empty());
    for (const std::string& name : names) EXPECT_TRUE(resolves(name)) << name;
  }
}

TEST(Properties, GoByOverloadAndCoverInPlaceTwins) {
  const auto reads_layout = static_cast<size_t>(Property::ReadsLayout);
  EXPECT_TRUE(properties_of("aten::view", "dtype")[reads_layout]);
  EXPECT_FALSE(properties_of("aten::view", "")[reads_layout]);
  EXPECT_TRUE(properties_of("aten::as_strided_", "")[reads_layout]);
}

}  // namespace
}  // namespace tracefold
