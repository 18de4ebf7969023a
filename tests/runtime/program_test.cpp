#include <tracefold/core/aten/interpreter.h>
#include <tracefold/core/ir/copy.h>
#include <tracefold/core/text/text.h>
#include <tracefold/runtime/program.h>

#include "support/expect.h"
#include "support/tensors.h"

#include <gtest/gtest.h>

#include <future>

namespace tracefold::runtime {
namespace {

constexpr std::string_view kNetwork = R"(
  graph(%x: tensor) {
    %a = relu(conv(%x, random[32, 32, 3, 3], pad_begin=[1, 1], pad_end=[1, 1]))
    %b = concat(conv(%a, random[16, 32, 1, 1]), conv(%a, random[16, 32, 1, 1]), axis=1)
    return conv(aten::cumsum(conv(%b, random[32, 32, 1, 1]), 2), random[32, 1, 3, 3], groups=32)
  })";

c10::IValue expected(const at::Tensor& x) { return Interpreter(parse(kNetwork)).run({x}).front(); }

size_t count_steps(const RuntimeConfig& config, std::string_view kernel) {
  const Recorder recorder;
  Program(parse(kNetwork), config).run({noise({1, 32, 24, 24}).contiguous(at::MemoryFormat::ChannelsLast)});
  return std::ranges::count_if(recorder.steps,
                               [&](const StepRecord& step) { return step.kernel.starts_with(kernel); });
}

TEST(Program, ServesMoreShapesThanItKeepsPlansFor) {
  const Program program(parse(kNetwork), {.max_plans = 2});
  for (const int64_t size : {5, 20, 9, 5, 20}) {
    const at::Tensor x = noise({size % 3, 32, size, size + 1});
    expect_close(program.run({x}).front(), expected(x));
  }
}

TEST(Program, TakesAnyStrides) {
  const Program program(parse(kNetwork), {});
  const at::Tensor x = noise({2, 32, 8, 8});
  for (const at::Tensor& view : {x, x.contiguous(at::MemoryFormat::ChannelsLast), x.transpose(2, 3),
                                 x.slice(3, 1, 8, 2), x.narrow(1, 3, 1).expand_as(x)}) {
    expect_close(program.run({view}).front(), expected(view));
  }
}

TEST(Program, DoesNotReuseTheMemoryOfAResult) {
  const Program program(parse(kNetwork), {});
  const c10::IValue first = program.run({noise({1, 32, 6, 6}, 1)}).front();
  program.run({noise({1, 32, 6, 6}, 2)});
  expect_close(first, expected(noise({1, 32, 6, 6}, 1)));
}

TEST(Program, GivesAtensErrorForAWrongInputAndGoesOn) {
  const Program program(parse(kNetwork), {});
  expect_error([&] { program.run({noise({1, 31, 6, 6})}); }, "to have 32 channels");
  expect_error([&] { program.run({noise({1, 32, 6, 6}).to(at::kDouble)}); }, "type");
  expect_close(program.run({noise({1, 32, 6, 6})}).front(), expected(noise({1, 32, 6, 6})));
}

TEST(Program, GivesConcurrentCallersTheBitsOfASingleOne) {
  const Program program(parse(kNetwork), {.max_plans = 3});
  const auto call_all = [&] {
    Stack results;
    for (int64_t size = 4; size < 20; ++size) results.push_back(program.run({noise({1, 32, size, 9})}).front());
    return c10::ivalue::Tuple::create(results);
  };
  std::array<std::future<c10::IValue>, 4> callers;
  for (auto& caller : callers) caller = std::async(std::launch::async, [&] { return c10::IValue(call_all()); });
  const c10::IValue alone = call_all();
  for (auto& caller : callers) expect_close(caller.get(), alone, 0);
}

TEST(Program, UnpacksItsWeightsExactly) {
  const GraphText original = print(parse(kNetwork));
  const GraphText unpacked = Program(parse(kNetwork), {}).printed();
  ASSERT_EQ(unpacked.text, original.text);
  for (size_t i = 0; i < original.tensors.size(); ++i) expect_close(unpacked.tensors[i], original.tensors[i], 0);
}

TEST(Program, KeepsAWeightThatMoreThanALayerReads) {
  const Graph graph = parse(R"(
    graph(%x: f32[3, 2]) {
      %stored = dequantize(i8[2, 2]{1, -2, 3, 4}, f32[]{0.5})
      %plain = random[2, 2]
      %inside = fused(%x, %plain) (%a, %b) { return matmul(%a, %b) }
      return linear(%x, %stored), %stored, linear(%x, %plain), %inside
    })");
  expect_close(c10::ivalue::Tuple::create(Program(clone(graph), {}).run(inputs_for(graph, 1))),
               c10::ivalue::Tuple::create(Interpreter(graph).run(inputs_for(graph, 1))));
}

TEST(Program, UsesWinogradOnlyIfAllowed) {
  EXPECT_EQ(count_steps({}, "winograd"), 1);
  EXPECT_EQ(count_steps({.winograd = false}, "winograd"), 0);
}

TEST(Program, CopiesNothingForAConcat) {
  EXPECT_EQ(count_steps({}, "copy"), 2) << "one for cumsum, one for the result";
}

TEST(Program, ReusesTheArena) {
  const Recorder recorder;
  Program(parse("graph(%x: tensor) { return tanh(silu(gelu(mish(tanh(silu(%x)))))) }"), {}).run({noise({1024})});
  EXPECT_EQ(recorder.arena_bytes, sizeof(float) * 2 * 1024);
}

}  // namespace
}  // namespace tracefold::runtime
