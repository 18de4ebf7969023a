#include "support/expect.h"
#include "support/modules.h"
#include "support/tensors.h"

#include <ATen/ops/linspace.h>
#include <ATen/ops/tensor.h>
#include <gtest/gtest.h>

namespace tracefold {
namespace {

torch::jit::Module module_of(std::string_view result) {
  return script(fmt::format("def forward(self, x):\n  return {}\n", result));
}

// Compares two functions of x = [[1, -2], [4, 0]].
Accuracy accuracy_of(std::string_view original, std::string_view optimized) {
  return compare(module_of(original), module_of(optimized), {{at::tensor({1.0F, -2.0F, 4.0F, 0.0F}).view({2, 2})}});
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

TEST(Accuracy, GivesAgreementForAnyRank) {
  for (const char* shape : {"-1", "1, 1, -1", "1, -1, 1, 1"}) {
    const std::string scores = fmt::format("x.reshape({})", shape);
    EXPECT_EQ(accuracy_of(scores, "-" + scores).outputs.at(0).top1_agreement, 0);
    EXPECT_EQ(accuracy_of(scores, "2 * " + scores).outputs.at(0).top1_agreement, 1);
  }
  expect_contains(accuracy_of("x.sum()", "x.sum()").failure({.min_agreement = 0.9}).value_or(""), "no agreement");
}

TEST(Accuracy, IsNotFooledByOutliers) {
  for (const char* mask : {".masked_fill(x > 3, -1e4)", ".masked_fill(x > -1, -1e9)", " - 1e4 * (x > 3)"})
    expect_contains(failure_of(fmt::format("x.cos(){}", mask), fmt::format("(x.cos() * 1.5){}", mask)),
                    "is off by");
  EXPECT_EQ(failure_of("(x * 9).exp()", "(x * 9.00001).exp()"), "");
}

TEST(Accuracy, AllowsWhatCancellationCostsTheOriginalToo) {
  const auto beside_x = [](std::string_view small) {
    return fmt::format("torch.cat([x.flatten(), {} + 1e-6])", small);
  };
  const std::string original = beside_x("(self.w.flatten() + 0.3) - self.w.flatten() - 0.3");
  EXPECT_EQ(failure_of(original, beside_x("(self.w.flatten() + 7.3) - self.w.flatten() - 7.3")), "");
  expect_contains(failure_of(original, beside_x("self.w.flatten() * 1e-3")), "is off by");
}

TEST(Accuracy, JudgesNoiseWithoutAMask) {
  EXPECT_NEAR(
      accuracy_of("x.masked_fill(x == 0, -1e4)", "(x * 1.1).masked_fill(x == 0, -1e4)").outputs.at(0).sqnr_db, 20,
      0.01);
}

TEST(Accuracy, LetsTheNanOfAnInputSpreadOnlyIfAllElseAgrees) {
  const auto failure_beside_nan = [](std::string_view optimized) {
    return compare(module_of("x"), module_of(optimized), {{at::tensor({1.0F, NAN, 4.0F})}})
        .failure({})
        .value_or("");
  };
  EXPECT_EQ(failure_beside_nan("x + x.sum() * 0"), "");
  expect_contains(failure_beside_nan("x + x.sum()"), "is off by");
}

TEST(Accuracy, LetsNoOtherNanSpreadVanishOrAppear) {
  expect_contains(failure_of("x.sqrt()", "x.sqrt() + x.sqrt().sum()"), "has nan where");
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

TEST(Accuracy, LetsAnIntegerDifferOnlyAtANearTie) {
  const at::Tensor x = at::linspace(0.0501, 0.9501, 901);
  const auto failure_at = [&](std::string_view threshold) {
    return compare(module_of("x > 0.50010001"), module_of(fmt::format("x > {}", threshold)), {{x}})
        .failure({})
        .value_or("");
  };
  EXPECT_EQ(failure_at("0.50009"), "");
  expect_contains(failure_at("0.4995 - 0.001"), "1 element that no near tie explains");
}

TEST(Accuracy, TakesNoOffsetForSignal) {
  const auto sqnr_of = [](std::string_view original, std::string_view flat, const std::vector<Example>& examples) {
    return compare(module_of(original), module_of(flat), examples).outputs.at(0).sqnr_db;
  };
  EXPECT_LT(sqnr_of("x + 100", "x * 0 + 100", {{noise({64})}}), 1);
  const std::string offsets = " + torch.tensor([100.0, -50.0])";
  EXPECT_LT(sqnr_of("x" + offsets, "x * 0" + offsets, {{noise({32, 2})}}), 1);
  std::vector<Example> rows;
  for (const at::Tensor& row : noise({32, 2}).split(1)) rows.push_back({row});
  EXPECT_LT(sqnr_of("x" + offsets, "x * 0" + offsets, rows), 1);
  EXPECT_GT(sqnr_of("x * 0 + 100", "x * 0 + 100.01", {{noise({64})}}), 70);
}

TEST(Accuracy, FailsAQuantizedModuleThatLosesItsRareFlags) {
  Accuracy accuracy = compare(module_of("x > 0.99"), module_of("x > 2"), {{at::linspace(0, 1, 1000)}});
  accuracy.is_quantized = true;
  accuracy.outputs.at(0).is_unquantized = false;
  expect_contains(accuracy.failure({}).value_or(""), "the rarer value of output agrees in 0.0%");
}

TEST(Accuracy, DoubtsNoAgreementOnASingleRow) {
  const auto warning_for = [](int64_t rows) {
    const at::Tensor scores = at::tensor({1.0F, 1.001F, -3.0F}).repeat({rows, 1});
    Accuracy accuracy = compare(module_of("x"), module_of("x + torch.tensor([0.002, 0.0, 0.0])"), {{scores}});
    accuracy.is_quantized = true;
    return accuracy.warning({}).value_or("");
  };
  EXPECT_EQ(warning_for(1), "");
  expect_contains(warning_for(8), "agrees in 0.0%");
}

TEST(Accuracy, SeesWhatTorchScriptsExecutorDoesToAModule) {
  const auto adding = [](std::string_view statement) {
    return script(fmt::format("def forward(self, x):\n  y = x + 1\n  {}\n  return y\n", statement));
  };
  const Accuracy accuracy = compare(adding("y.add_(x)"), adding("torch._foreach_add_([y], [x])"), {{noise({3})}});
  expect_contains(accuracy.failure({}).value_or(""), "is off by");
}

}  // namespace
}  // namespace tracefold
