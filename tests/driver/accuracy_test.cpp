#include "support/expect.h"
#include "support/modules.h"

#include <ATen/ops/tensor.h>
#include <gtest/gtest.h>

namespace tracefold {
namespace {

// Compares two functions of x = [[1, -2], [4, 0]].
Accuracy accuracy_of(std::string_view original, std::string_view optimized) {
  const auto module = [](std::string_view body) {
    return script(fmt::format("def forward(self, x):\n  return {}\n", body));
  };
  return compare(module(original), module(optimized), {{at::tensor({1.0F, -2.0F, 4.0F, 0.0F}).view({2, 2})}});
}

std::string failure_of(std::string_view original, std::string_view optimized) {
  return accuracy_of(original, optimized).failure({}).value_or("");
}

TEST(Accuracy, IsRelativeToTheLargestMagnitude) {
  EXPECT_EQ(accuracy_of("x", "x + 1").error(), 0.25);
  EXPECT_EQ(accuracy_of("x * 0", "x * 0 + 0.5").error(), 0.5);
}

TEST(Accuracy, GivesCosineNoiseAndAgreement) {
  const OutputAccuracy negated = accuracy_of("x", "-x").outputs.at(0);
  EXPECT_DOUBLE_EQ(negated.cosine, -1);
  EXPECT_NEAR(negated.sqnr_db, -6.02, 0.01);
  EXPECT_EQ(negated.top1_agreement, 0);
}

TEST(Accuracy, LetsNanSpreadButNotVanishOrAppear) {
  EXPECT_EQ(failure_of("x.sqrt()", "x.sqrt() + x.sqrt().sum()"), "");
  expect_contains(failure_of("x.sqrt()", "x.relu().sqrt()"), "where the original has");
  expect_contains(failure_of("x.relu().sqrt()", "x.sqrt()"), "nan");
  expect_contains(failure_of("1 / x", "1 / (x + 1e-30)"), "inf");
}

TEST(Accuracy, NoticesShapesDtypesIntegersAndWrites) {
  expect_contains(failure_of("x", "x.flatten()"), "is f32[4] where the original is f32[2, 2]");
  expect_contains(failure_of("x", "x.double()"), "f64");
  expect_contains(failure_of("[x]", "[x, x]"), "other contents");
  expect_contains(failure_of("x.long()", "x.relu().long()"), "25.0%");
  expect_contains(failure_of("x.relu()", "x.relu_()"), "input 0");
}

}  // namespace
}  // namespace tracefold
