// Calls that are queued together are sure to be waiting together, so these tests do not depend on time.

#include "support/expect.h"
#include "support/modules.h"
#include "support/tensors.h"

namespace tracefold {
namespace {

torch::jit::Module optimized_for_rows(const std::string& body, const at::Tensor& example) {
  return PassManager().run(script("def forward(self, x):\n  return " + body + "\n"), {.examples = {{example}}});
}

TEST(Batcher, JoinsCallsThatAreAlikeUpToItsLimit) {
  torch::jit::Module module = optimized_for_rows("{'y': torch.conv2d(x, self.w)}", noise({1, 4, 5, 5}));
  Batcher batcher(module, {.max_rows = 4});
  const std::vector<Example> calls{
      {noise({2, 4, 5, 5}, 1)}, {noise({1, 4, 6, 5}, 2)}, {noise({3, 4, 5, 5}, 3)}, {noise({2, 4, 5, 5}, 4)}};
  std::vector<std::future<c10::IValue>> answers = batcher.submit_all(calls);
  for (size_t i = 0; i < calls.size(); ++i) {
    const at::Tensor answer = answers[i].get().toGenericDict().at("y").toTensor();
    expect_close(answer, module.forward(calls[i]).toGenericDict().at("y"));
    EXPECT_EQ(answer.storage().nbytes(), answer.nbytes());
  }
  EXPECT_EQ(batcher.counters().runs, 3);
  EXPECT_EQ(batcher.counters().joined_calls, 2);
}

TEST(Batcher, LetsABadCallFailAlone) {
  const at::Tensor good = noise({1, 3}).gt(0).to(at::kLong);
  torch::jit::Module module = optimized_for_rows("torch.embedding(self.w.view(4, 36), x)", good);
  Batcher batcher(module);
  std::vector<std::future<c10::IValue>> answers = batcher.submit_all({{good}, {good.add(4)}, {good.add(1)}});
  expect_close(answers[0].get(), module.forward({good}));
  expect_error([&] { answers[1].get(); }, "out of range");
  expect_close(answers[2].get(), module.forward({good.add(1)}));
  EXPECT_EQ(batcher.counters().failed_joins, 1);
  EXPECT_EQ(batcher.why_apart(), "");
}

TEST(Batcher, NeverMakesOneRowOfTwoCalls) {
  Batcher batcher(optimized_for_rows("x.view(-1, 6).softmax(1)", noise({1, 6})));
  EXPECT_EQ(batcher.why_apart(), "");
  for (std::future<c10::IValue>& answer : batcher.submit_all({{noise({1, 3})}, {noise({1, 3})}}))
    expect_error([&] { answer.get(); }, "invalid for input of size 3");
  expect_contains(
      Batcher(optimized_for_rows("x.view(-1, 6).softmax(1).view(x.size(0), -1)", noise({1, 6}))).why_apart(),
      "reshape");
}

TEST(Batcher, RefusesMoreThanItHasRoomForAndFinishesTheRest) {
  const Example call{noise({1, 6})};
  std::vector<std::future<c10::IValue>> answers;
  {
    Batcher batcher(optimized_for_rows("x.tanh()", noise({1, 6})), {.max_waiting = 2});
    EXPECT_THROW(batcher.submit_all({call, call, call}), QueueFull);
    answers = batcher.submit_all({call, call});
  }
  for (std::future<c10::IValue>& answer : answers) expect_close(answer.get(), call.front().toTensor().tanh());
}

}  // namespace
}  // namespace tracefold
