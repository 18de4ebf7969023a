#include "support/expect.h"
#include "support/modules.h"
#include "support/tensors.h"

#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <c10/core/InferenceMode.h>
#include <gtest/gtest.h>

#include <cfenv>
#include <future>

namespace tracefold {
namespace {

using torch::jit::Module;

const char* const kNetwork = R"(
def forward(self, x):
    y = torch.conv2d(x, self.w, self.mean, padding=1).relu()
    y = torch.conv2d(y, self.w[:, :2], padding=1, groups=2) + y
    return torch.matmul(y, y.transpose(2, 3))
)";

Module optimized(const Config& config = {}) {
  return PassManager(config).run(script(kNetwork), {.examples = {{noise({2, 4, 9, 9})}}});
}

c10::IValue on_many_shapes(Module module, int64_t first) {
  Stack results(12);
  for (int64_t i = first; i < first + 12; ++i)
    results[i % 12] = module.forward({noise({1 + (i % 3), 4, 3 + (i % 12), 7})});
  return c10::ivalue::Tuple::create(results);
}

template <class Work>
auto on_threads(const Work& work) {
  std::vector<std::future<decltype(work(0))>> results;
  for (int thread = 0; thread < 6; ++thread) results.push_back(std::async(std::launch::async, work, thread));
  return results;
}

TEST(Serving, ConcurrentCallersGetTheBitsOfASingleOne) {
  for (const Precision precision : {Precision::Fp32, Precision::Int8}) {
    const Module module = optimized({.precision = precision, .runtime = {.max_plans = 3}});
    const c10::IValue alone = on_many_shapes(saved_and_loaded(module), 0);
    const Module fresh = saved_and_loaded(module);
    for (auto& result : on_threads([&](int thread) { return on_many_shapes(fresh, thread); }))
      expect_close(result.get(), alone, 0);
    EXPECT_EQ(counters(fresh).fallbacks, 0);
  }
}

TEST(Serving, SeveralPassManagersRunAtOnceOnOneModule) {
  const Module original = script(kNetwork);
  const auto optimize = [&](int /*thread*/) {
    return PassManager().run(original, {.examples = {{noise({2, 4, 9, 9})}}});
  };
  for (auto& result : on_threads(optimize))
    expect_close(on_many_shapes(result.get(), 0), on_many_shapes(optimized(), 0), 0);
}

TEST(Serving, TheHostsSettingsStayAsTheyWere) {
  const auto settings = [] {
    const volatile float least = std::numeric_limits<float>::min();
    const bool keeps_denormals = least / 2 > 0;
    return std::tuple(at::get_num_threads(), at::get_num_interop_threads(), at::GradMode::is_enabled(),
                      std::fegetround(), keeps_denormals, torch::jit::getGraphExecutorOptimize());
  };
  const int threads = at::get_num_threads();
  for (const bool is_unusual : {true, false}) {
    const at::AutoGradMode grad(is_unusual);
    at::Context::setFlushDenormal(is_unusual);
    at::set_num_threads(is_unusual ? 3 : threads);
    const auto before = settings();
    Module module = optimized();
    warm_up(module, {"1x4x30x30"});
    module.forward({noise({1, 4, 5, 5})});
    expect_error([&] { module.forward({noise({1, 3, 5, 5})}); }, "channels");
    EXPECT_EQ(settings(), before);
  }
}

TEST(Serving, APlanDoesNotTakeAfterTheModeOfItsFirstCaller) {
  Module module = saved_and_loaded(optimized());
  const at::Tensor x = noise({1, 4, 5, 5});
  {
    const c10::InferenceMode inference;
    at::autocast::set_autocast_enabled(at::kCPU, true);
    module.forward({x});
    at::autocast::set_autocast_enabled(at::kCPU, false);
  }
  expect_close(module.forward({x}), optimized().forward({x}), 0);
  EXPECT_EQ(counters(module).fallbacks, 0);
}

TEST(Serving, AWrongInputThrowsAndTheModuleGoesOn) {
  Module module = optimized();
  const at::Tensor x = noise({1, 4, 5, 5});
  const c10::IValue expected = module.forward({x});
  for (const auto& [wrong, message] :
       {std::pair{x[0], "wrong rank"}, {x.to(at::kLong), "wrong dtype"}, {x.narrow(1, 0, 3), "channels"}}) {
    expect_error([&] { module.forward({wrong}); }, message);
    expect_close(module.forward({x}), expected, 0);
  }
}

TEST(Serving, AfterWarmUpNoCallPlans) {
  Module module = saved_and_loaded(optimized());
  warm_up(module, {"1x4x5x5", "2x4x8x6:float32"});
  const Counters warm = counters(module);
  EXPECT_EQ(warm.plans, 2);
  EXPECT_GT(warm.arena_bytes, 0);
  EXPECT_GE(warm.weight_bytes, sizeof(float) * 4 * 4 * 3 * 3);
  module.forward({noise({2, 4, 8, 6})});
  EXPECT_EQ(counters(module).plans_made, 2);
  EXPECT_EQ(counters(module).hits, warm.hits + 1);
  expect_error([&] { warm_up(module, {"4x5x5"}); }, "cannot warm up for 4x5x5: x has the wrong rank");
}

TEST(Serving, WarmUpLeavesTheStateAlone) {
  const Module original =
      script("def forward(self, x, ids):\n  self.count.add_(1)\n  return x[ids] * self.count\n");
  const Module module = PassManager().run(original);
  warm_up(module, {"2x3,5:int64"});
  expect_close(module.attr("count"), original.attr("count"), 0);
}

TEST(Serving, TheLimitsAreSavedAndHold) {
  const Config config = Config::from_json(R"({"precision": "int8", "max_plans": 2, "max_arena_bytes": 6000})");
  const Module module = saved_and_loaded(optimized(config));
  on_many_shapes(module, 0);
  EXPECT_EQ(counters(module).plans, 2);
  EXPECT_LE(counters(module).arena_bytes, 6000);
}

TEST(Serving, ACloneKeepsBuffersThatShareMemory) {
  for (const bool has_whole : {true, false}) {
    torch::jit::Module module("m");
    const at::Tensor memory = at::zeros({8});
    module.register_attribute("training", c10::BoolType::get(), false);
    module.register_buffer("front", has_whole ? memory : memory.slice(0, 1, 5));
    module.register_buffer("back", memory.slice(0, 3, 7));
    module.define("def forward(self, x):\n  self.back.add_(x)\n  return self.front.sum()\n");
    torch::jit::Module clone = PassManager().run(module).clone();
    for (int call = 0; call < 2; ++call)
      EXPECT_TRUE(clone.forward({at::ones({4})}).toTensor().equal(module.forward({at::ones({4})}).toTensor()));
  }
}

}  // namespace
}  // namespace tracefold
