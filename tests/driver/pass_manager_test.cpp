#include "support/expect.h"
#include "support/modules.h"
#include "support/tensors.h"

#include <gtest/gtest.h>

namespace tracefold {
namespace {

const char* const kConvBn = R"(
def forward(self, image, gain: float = 2.0):
    y = torch.convolution(image, self.w, None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1)
    return torch.batch_norm(y, None, None, self.mean, self.variance, False, 0.1, 1e-5, False).relu_() * gain

def centre(self):
    return self.count * 2
)";

TEST(PassManager, FoldsWithoutExamplesAndReportsIt) {
  Report report;
  PassManager().run(script(kConvBn), {.report = &report});
  EXPECT_EQ(report.ops_before.at("batch_norm"), 1);
  EXPECT_EQ(report.ops_after.at("conv+relu"), 1);
  EXPECT_EQ(report.removed_tensors, (std::vector<std::string>{"count", "mean", "variance"}));
  EXPECT_FALSE(report.error.has_value());
}

TEST(PassManager, KeepsArgumentNamesDefaultsAndOtherMethods) {
  torch::jit::Module original = script(kConvBn);
  torch::jit::Module optimized = saved_and_loaded(PassManager().run(original));
  const at::Tensor image = noise({1, 4, 5, 5});
  expect_close(optimized.forward({}, {{"image", image}}), original.forward({image}));
  expect_close(optimized.forward({image}, {{"gain", 3.0}}), original.forward({image, 3.0}));
  expect_close(optimized.run_method("centre"), original.run_method("centre"));
}

TEST(PassManager, SharesNothingWithItsArgument) {
  for (const Target target : {Target::Portable, Target::Cpu}) {
    const torch::jit::Module original = script(kConvBn);
    const torch::jit::Module optimized =
        PassManager({.target = target, .passes = {"AttrToConstant"}}).run(original);
    const std::vector<Example> calls = {{noise({1, 4, 5, 5})}};
    EXPECT_EQ(compare(script(kConvBn), original, calls).error(), 0);
    for (const at::Tensor& buffer : original.buffers()) buffer.fill_(7);
    EXPECT_LT(compare(script(kConvBn), optimized, calls).error(), 1e-5);
  }
}

TEST(PassManager, DoesNotHandOutAFoldedConstant) {
  torch::jit::Module optimized = PassManager().run(script(kConvBn));
  for (int call = 0; call < 4; ++call) optimized.run_method("centre").toTensor().zero_();
  expect_close(optimized.run_method("centre"), script(kConvBn).run_method("centre"));
}

TEST(PassManager, ChecksWhatItLearnedFromExamples) {
  torch::jit::Module optimized = PassManager().run(script(kConvBn), {.examples = {{noise({1, 4, 5, 5})}}});
  expect_error([&] { optimized.forward({noise({4, 5, 5})}); }, "image has the wrong rank");
  expect_error([&] { optimized.forward({noise({1, 4, 5, 5}).to(at::kDouble)}); }, "image has the wrong dtype");
}

TEST(PassManager, RefusesTrainingModeAndWrongExamples) {
  torch::jit::Module module = script(kConvBn);
  expect_error([&] { PassManager().run(module, {.examples = {{noise({1, 3, 5, 5})}}}); }, "fails on example 1");
  module.train();
  expect_error([&] { PassManager().run(module); }, "training mode");
}

TEST(PassManager, TakesItsOwnOutput) {
  const torch::jit::Module once = saved_and_loaded(PassManager().run(script(kConvBn)));
  const torch::jit::Module twice = saved_and_loaded(PassManager().run(once));
  EXPECT_LT(compare(script(kConvBn), twice, {{noise({2, 4, 5, 5})}}).error(), 1e-5);
  expect_error([&] { PassManager({.target = Target::Portable}).run(once); }, "already compiled");
}

TEST(PassManager, IsLenientOnlyWhereTheModelQuantizes) {
  const auto is_quantized = [](std::string_view result) {
    Accuracy accuracy;
    PassManager().run(
        script(fmt::format("def forward(self, x):\n  y = torch.conv2d(x, self.w)\n  return {}\n", result)),
        {.examples = {{noise({1, 4, 5, 5})}}, .accuracy = &accuracy});
    return accuracy.is_quantized;
  };
  EXPECT_TRUE(is_quantized("torch.where(y > 0, 1.0, -1.0)"));
  EXPECT_FALSE(is_quantized("torch.where(y > 0, y * 2, y.exp())"));
  EXPECT_FALSE(is_quantized("y, torch.where(x > 0, 0.0, -1e9)"));
}

TEST(Profile, TimesEachStep) {
  torch::jit::Module optimized = PassManager().run(script(kConvBn));
  const Profile measured = profile(optimized, {noise({1, 4, 5, 5})}, 1);
  const auto conv = std::ranges::find(measured.steps, "conv 3x3", &StepProfile::kernel);
  ASSERT_NE(conv, measured.steps.end());
  EXPECT_EQ(conv->flops, 2 * 5 * 5 * 4 * 4 * 3 * 3);
}

}  // namespace
}  // namespace tracefold
